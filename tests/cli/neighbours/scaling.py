"""What the trials of the autoscaler's providers share."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trial import check, eventually, trouble_program, troupe


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in json.loads(troupe("list", "nodes", "--json")) if node["alive"]]


def status_shows(what: str, text: str) -> None:
    eventually(what, lambda: text in troupe("status"))


def try_burst(marks: Path, marks_for_nodes: str, machines: Callable[[], int]) -> str:
    """For a head that may start three nodes. The tasks have no retries, so a lost one would fail the job."""
    check("the cluster begins with one node", len(live_nodes()) == 1)
    start = time.monotonic()
    job = troupe("job", "submit", "--no-wait", "--", trouble_program(), "burst", marks_for_nodes)
    eventually("tasks run on three new nodes", lambda: len(list(marks.glob("node-[2-9]"))) == 3)
    check(
        f"it has grown to four, in {time.monotonic() - start:.0f} s",
        len(live_nodes()) == 4 and machines() == 3,
    )
    status_shows("the status says why it grows no more", "is at its maximum of 3")
    (marks / "go").touch()
    check("no result is lost", troupe("job", "logs", job, "--follow").endswith("sum 5050"))
    eventually(
        "it shrinks to one, and no machine is left", lambda: len(live_nodes()) == 1 and machines() == 0
    )
    print(troupe("status"))
    return job
