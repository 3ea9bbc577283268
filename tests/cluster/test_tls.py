import asyncio

import pytest
from distributed import Security
from distributed.comm import CommClosedError, connect, listen

from kleor_dist.execution import tls


async def answer_beside_a_dead_peer():
    security, accepted = Security.temporary(), asyncio.Queue()
    async with listen(
        "tls://127.0.0.1", accepted.put, **security.get_listen_args("scheduler")
    ) as listener:
        options = security.get_connection_args("client")
        doomed, gone = await connect(listener.contact_address, **options), await accepted.get()
        healthy, peer = await connect(listener.contact_address, **options), await accepted.get()
        gone.abort()
        with pytest.raises(CommClosedError):  # noqa: PT012
            while True:
                await doomed.write("anyone there?")
        try:
            return (await asyncio.gather(healthy.read(), peer.write("still here")))[0]
        finally:
            for each in (healthy, peer):
                each.abort()


def test_a_broken_connection_leaves_the_others_whole():
    tls.dask_setup(None)
    assert asyncio.run(answer_beside_a_dead_peer()) == "still here"
