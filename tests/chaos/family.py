"""The processes that this one started, and theirs. No other process is ever signalled."""

import contextlib
import ctypes
import os
import signal
from dataclasses import dataclass
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    name: str
    started: str

    def arguments(self) -> list[str]:
        """Empty once it has ended."""
        try:
            return Path(f"/proc/{self.pid}/cmdline").read_text().split("\0")[:-1]
        except OSError:
            return []

    def runs(self, program: str) -> bool:
        try:
            return Path(f"/proc/{self.pid}/exe").readlink().name == program
        except OSError:
            return False

    def send(self, number: signal.Signals) -> bool:
        """Whether it was still there. A later process with the same id is left alone."""
        with contextlib.suppress(ProcessLookupError):
            handle = os.pidfd_open(self.pid)
            try:
                now = look_at(self.pid)
                if now and now.started == self.started:
                    signal.pidfd_send_signal(handle, number)
                    return True
            finally:
                os.close(handle)
        return False


def adopt_orphans() -> None:
    """So that whatever is left behind stays among this process's descendants."""
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError("cannot become a subreaper")


def look_at(pid: int) -> Process | None:
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")
    except OSError:
        return None
    fields = tail.split()
    return None if fields[0] == "Z" else Process(pid, int(fields[1]), head.partition("(")[2], fields[19])


def family_of(pid: int) -> list[Process]:
    """The process, if it lives, and then its descendants, oldest first in each generation."""
    everyone = [each for name in os.listdir("/proc") if name.isdigit() and (each := look_at(int(name)))]
    family = [each for each in everyone if each.pid == pid]
    for parent in family:
        family += [each for each in everyone if each.parent == parent.pid]
    return family


def descendants() -> list[Process]:
    return family_of(os.getpid())[1:]
