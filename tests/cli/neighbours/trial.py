"""What the trials beside other software share: a head of their own, and ways to wait and to check."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

URL = "http://127.0.0.1:8265"


def troupe(*arguments: str | Path) -> str:
    """Runs the command that the trial was given, and returns its output."""
    done = subprocess.run([sys.argv[1], *arguments], check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def trouble_program() -> Path:
    return Path(sys.argv[1]).parents[1] / "tests/trouble_program"


@dataclass
class Head:
    folder: Path
    token: str


@contextlib.contextmanager
def running_head(*flags: str) -> Iterator[Head]:
    """A head on the default ports, which are free in the trial's own network."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(TROUPE_HOME=str(folder / "home"), TMPDIR=name)
        troupe("start", "--head", *flags)
        try:
            yield Head(folder, (folder / "home/token").read_text().strip())
        finally:
            troupe("stop")


@contextlib.contextmanager
def service(folder: Path, *command: str) -> Iterator[None]:
    with (
        (folder / "services.log").open("a") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            yield
        finally:
            process.terminate()


def check(what: str, holds: object) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {what}")
    print(f"ok: {what}", flush=True)


def eventually(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 90
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.2)
    check(what, holds)
