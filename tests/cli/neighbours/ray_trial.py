"""Ray's own `ray job` command and JobSubmissionClient, against a Troupe head."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trial import URL, check, eventually, running_head


def ray_job(*arguments: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "ray.scripts.scripts", "job", *arguments]
    return subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def refusal_of(call: Callable[[], object]) -> str:
    try:
        call()
    except RuntimeError as error:
        return str(error)
    return ""


async def tail(client: Any, job: str) -> str:  # noqa: ANN401
    return "".join([text async for text in client.tail_job_logs(job)])


def try_client(work: Path) -> None:
    from ray.job_submission import JobSubmissionClient  # Ray reads its token settings on import.

    client = JobSubmissionClient(URL)
    environment = {"working_dir": str(work), "excludes": ["*.big"], "env_vars": {"WORD": "héllo"}}
    job = client.submit_job(entrypoint="./run", runtime_env=environment, metadata={"team": "a"})
    check("the tail has the job's output", asyncio.run(tail(client, job)) == "héllo\nrun\né.txt\n")
    details = client.get_job_info(job)
    check("the status is final when the tail closes", details.status == "SUCCEEDED")
    check("metadata comes back", details.metadata == {"team": "a"})

    long = client.submit_job(
        entrypoint="yes é | head -n 300000", entrypoint_num_cpus=1, entrypoint_memory=1000
    )
    check("a long tail is whole", asyncio.run(tail(client, long)) == "é\n" * 300000)
    quiet = client.submit_job(entrypoint="sleep 2.5; echo late; exit 7")
    check("a tail outlasts a silence", asyncio.run(tail(client, quiet)) == "late\n")
    check("a failure has its exit code", client.get_job_info(quiet).driver_exit_code == 7)

    pending = client.submit_job(
        entrypoint="true", submission_id="waits here", entrypoint_resources={"none": 1}
    )
    check("a pending job has empty logs", client.get_job_logs(pending) == "")
    check("a pending job cannot be deleted", "400" in refusal_of(lambda: client.delete_job(pending)))
    check("a pending job can be stopped", client.stop_job(pending))
    eventually("it is then stopped", lambda: client.get_job_status(pending) == "STOPPED")
    check("and can be deleted", client.delete_job(pending))
    check("the list has the rest", [each.submission_id for each in client.list_jobs()] == [job, long, quiet])
    for kind in ("gztar", "xztar"):
        archive = shutil.make_archive(str(work.parent / "packed"), kind, work)
        packed = client.submit_job(entrypoint="./run", runtime_env={"working_dir": archive})
        check(f"a {kind} archive is a working folder", "é.txt" in asyncio.run(tail(client, packed)))
    refusal = refusal_of(lambda: client.submit_job(entrypoint="true", runtime_env={"pip": ["torch"]}))
    check("pip is refused by name", "`runtime_env.pip`" in refusal)


def try_command(work: Path) -> None:
    done = ray_job("submit", "--working-dir", work, "--submission-id", "first", "--", "./run")
    check("ray job submit follows a job", done.returncode == 0 and "data.big" in done.stdout)
    check("it exits 1 when the job fails", ray_job("submit", "--", "false").returncode == 1)
    ray_job("submit", "--no-wait", "--submission-id", "sleeper", "--", "sleep", "600")
    check("ray job stop", "was stopped" in ray_job("stop", "sleeper").stdout)
    check("ray job status", "succeeded" in ray_job("status", "first").stdout)
    check("ray job logs", "data.big" in ray_job("logs", "first").stdout)
    check("ray job delete", ray_job("delete", "first").returncode == 0)
    listed = ray_job("list").stdout
    check("ray job list", "sleeper" in listed and "'first'" not in listed)
    refused = ray_job("list", RAY_AUTH_TOKEN="wrong")
    check("a wrong token is refused", refused.returncode != 0 and "token" in refused.stdout)


def main() -> None:
    with running_head() as head:
        os.environ.update(RAY_ADDRESS=URL, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=head.token)
        work = head.folder / "work"
        work.mkdir()
        (work / "run").write_text("#!/bin/sh\necho $WORD; LC_ALL=C ls\n")
        (work / "run").chmod(0o755)
        (work / "data.big").touch()
        (work / "é.txt").touch()
        try_client(work)
        try_command(work)


if __name__ == "__main__":
    main()
