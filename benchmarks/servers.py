"""Starts `troupe serve` or llama.cpp's server on loopback, for the length of a `with` block."""

import contextlib
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass
class Server:
    url: str
    pid: int

    def get(self, path: str) -> str:
        with urllib.request.urlopen(self.url + path, timeout=10) as answer:
            return str(answer.read().decode())


@contextlib.contextmanager
def serving(command: Sequence[str]) -> Iterator[Server]:
    """The command takes `--port`, and answers /health once it has loaded."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = subprocess.DEVNULL
    with subprocess.Popen([*command, "--port", str(port)], stdout=quiet, stderr=quiet) as process:
        server = Server(f"http://127.0.0.1:{port}", process.pid)
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    server.get("/health")
                    break
                time.sleep(0.1)
            else:
                sys.exit(f"{' '.join(command)} ended with the status {process.returncode}")
            yield server
        finally:
            process.terminate()
