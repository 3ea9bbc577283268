"""`kleor run` and `kleor submit`."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from kleor_dist.cli import shared


def register(commands: shared.Commands) -> None:
    running = shared.add_command(commands, "run", run)
    submitting = shared.add_command(commands, "submit", submit)
    for parser in (running, submitting):
        parser.add_argument("job", type=lambda text: Path(text).absolute(), metavar="JOB.toml")
    running.add_argument("--check", action="store_true", help="only check the job file")
    mode = submitting.add_mutually_exclusive_group()
    mode.add_argument("--wait", action="store_true", help="follow the log; exit as the job does")
    mode.add_argument("--dry-run", action="store_true", help="print the scripts; submit nothing")


def run(arguments: Namespace) -> int:
    """Run a job file here: index, explain, free old versions."""
    from kleor_dist.jobs.job_file import read_job
    from kleor_dist.jobs.run import run_job

    if arguments.check:
        print(json.dumps(read_job(arguments.job).keywords()))
        return 0
    return _report(run_job(arguments.job))


def submit(arguments: Namespace) -> int:
    """Send a job file to Slurm or another batch system."""
    from kleor_dist.jobs.hpc.submission import Submission

    submission = Submission(arguments.job)
    if arguments.dry_run:
        print(*submission.scripts(), sep="\n", end="")
        return 0
    job_id = submission.submit()
    print(f"Submitted job {job_id}; its log is {submission.log}", flush=True)
    if not arguments.wait:
        return 0
    try:
        return _report(submission.follow(job_id, sys.stderr.write))
    except KeyboardInterrupt:
        print(f"Job {job_id} goes on.", file=sys.stderr)
        raise


def _report(summary: dict[str, Any]) -> int:
    print(json.dumps(summary))
    return int(summary["exit_code"])
