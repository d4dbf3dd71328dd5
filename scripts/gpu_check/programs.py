"""Starts a program with a deadline, and ends every process that it leaves behind."""

import contextlib
import os
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from verdicts import Failed

POLL_SECONDS = 0.005
EXIT_SECONDS = 5  # A killed process takes a moment to give its GPU memory back.
MARK_VARIABLE = "GPU_CHECK_PROGRAM"


def read_process_file(pid: int, name: str) -> bytes:
    """Empty if the process has gone, or is another user's."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def has_ended(pid: int) -> bool:
    status = read_process_file(pid, "status")
    return not status or (b"State:\tZ" in status and b"Threads:\t1\n" in status)


class Program:
    """A running program. Its descendants are known by a mark in their environment."""

    def __init__(
        self, command: Sequence[str | Path], environment: Mapping[str, str], folder: Path, deadline: float
    ) -> None:
        self._mark = uuid.uuid4().hex
        self._output, self._errors = folder / f"{self._mark}.out", folder / f"{self._mark}.err"
        self._name = Path(command[0]).name
        self._started = time.monotonic()
        self._deadline = deadline
        with self._output.open("w") as output, self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env={**environment, MARK_VARIABLE: self._mark},
                start_new_session=True,
            )

    def output(self) -> str:
        return self._output.read_text(errors="replace")

    def errors(self) -> str:
        return self._errors.read_text(errors="replace")

    def age(self) -> float:
        """Seconds since it started."""
        return time.monotonic() - self._started

    def wait_until(self, condition: Callable[[], object], what: str) -> float:
        """Returns the program's age when the condition was first seen to hold."""
        while True:
            status = self._process.poll()
            if condition():
                return self.age()
            if status is not None:
                raise self._failure(f"ended with status {status} before {what}")
            if time.monotonic() > self._deadline:
                raise self._failure(f"ran out of time after {self.age():.0f} s, before {what}")
            time.sleep(POLL_SECONDS)

    def wait_for_end(self) -> None:
        self.wait_until(lambda: self._process.poll() is not None, "its end")

    def wait(self) -> str:
        """Waits for a successful end, and returns standard output."""
        self.wait_for_end()
        if self._process.returncode != 0:
            raise self._failure(f"ended with status {self._process.returncode}")
        return self.output()

    def processes(self) -> list[int]:
        mark = f"{MARK_VARIABLE}={self._mark}".encode()
        pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
        return [pid for pid in pids if mark in read_process_file(pid, "environ")]

    def kill(self) -> None:
        pids = self.processes()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        # A process that is stuck in the driver may never end, so this wait has a limit too.
        deadline = time.monotonic() + EXIT_SECONDS
        while time.monotonic() < deadline:
            if self._process.poll() is not None and all(has_ended(pid) for pid in pids):
                return
            time.sleep(POLL_SECONDS)

    def _failure(self, problem: str) -> Failed:
        lines = (self.errors().strip() or self.output().strip()).splitlines()
        return Failed(f"{self._name} {problem}" + (f"; its last line: {lines[-1][:400]}" if lines else ""))
