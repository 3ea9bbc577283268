"""Servers, validators and waiting."""

import asyncio
import os
import shutil
import ssl
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from distributed import Security, rpc
from kubernetes_validate.utils import latest_version, validate

ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 120

needs_slurm = pytest.mark.skipif(
    not os.environ.get("KLEOR_TEST_SLURM"), reason="needs Slurm: run under .ci/slurm"
)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def call(*command, **options):
    """What a command that must succeed printed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never true: {condition}"
        time.sleep(0.05)
    return value


def validate_kubernetes(resource):
    validate(resource, latest_version(), strict=True)


def listening_hosts(*pids):
    sockets = (each for pid in pids for each in psutil.Process(pid).net_connections("tcp"))
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def assert_keeps_strangers_out(address):
    """Of a scheduler or worker. Reads nothing and runs nothing, should it fail."""

    async def greet(address, **options):
        async with rpc(address, connection_args=options, timeout=0.5) as server:
            return await server.identity()

    careless = ssl.create_default_context()  # Takes any server, so only the server can refuse.
    careless.check_hostname, careless.verify_mode = False, ssl.CERT_NONE
    attempts = [
        (address.replace("tls://", "tcp://"), {}),
        (address, {"ssl_context": careless}),
        (address, Security.temporary().get_connection_args("client")),
    ]
    assert address.startswith("tls://")
    for where, options in attempts:
        with pytest.raises(OSError):  # noqa: PT011
            asyncio.run(greet(where, **options))


def pauses(client):
    """How often the scheduler has heard that a worker paused."""
    events = [event for topic in client.get_events().values() for _, event in topic]
    changes = [
        e for e in events if isinstance(e, dict) and e.get("action") == "worker-status-change"
    ]
    assert changes, "Dask no longer logs changes of status this way"
    return sum(change["status"] == "paused" for change in changes)
