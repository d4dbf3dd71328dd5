"""Resets TCP connections, through copies of the sockets of processes that this one started."""

import contextlib
import ctypes
import os
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from family import Process, family_of, look_at

SYS_PIDFD_GETFD = 438
LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Connection:
    copy: socket.socket
    ports: tuple[int, int]

    def reset(self) -> bool:
        """Connecting to no address aborts a connection: this end fails, and the other gets a reset."""
        nowhere = bytes(16)  # A sockaddr of the family AF_UNSPEC.
        return bool(LIBC.connect(self.copy.fileno(), nowhere, len(nowhere)) == 0)


def copy_sockets(process: Process) -> list[socket.socket]:
    copies = []
    with contextlib.ExitStack() as stack, contextlib.suppress(ProcessLookupError, FileNotFoundError):
        handle = os.pidfd_open(process.pid)
        stack.callback(os.close, handle)
        if look_at(process.pid) != process:
            return []
        for entry in Path(f"/proc/{process.pid}/fd").iterdir():
            if not entry.is_socket():
                continue
            number = LIBC.syscall(SYS_PIDFD_GETFD, handle, int(entry.name), 0)
            if number < 0:
                continue
            try:
                copies.append(socket.socket(fileno=number))
            except OSError:  # The number has gone to another file since.
                os.close(number)
    return copies


@contextlib.contextmanager
def connections_between(processes: list[Process]) -> Iterator[list[Connection]]:
    """One end of each connection that has both its ends in these processes."""
    with contextlib.ExitStack() as stack:
        ends: dict[tuple[int, int], socket.socket] = {}
        for copy in (copy for process in processes for copy in copy_sockets(process)):
            stack.enter_context(copy)
            if copy.family == socket.AF_INET:
                with contextlib.suppress(OSError):  # It listens, or has closed.
                    ends[copy.getsockname()[1], copy.getpeername()[1]] = copy
        yield [
            Connection(ends[near, far], (near, far))
            for near, far in sorted(ends)
            if near < far and (far, near) in ends
        ]


def main() -> None:
    """Resets the links between the nodes that descend from a process. Exits 1 if there were none."""
    nodes = [each for each in family_of(int(sys.argv[1])) if each.name == "troupe-node"]
    with connections_between(nodes) as links:
        count = sum(link.reset() for link in links)
    sys.exit(0 if count > 0 else 1)


if __name__ == "__main__":
    main()
