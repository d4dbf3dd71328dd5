"""A standalone cluster on loopback. Its daemons are started again when they end, as by a service manager."""

import json
import os
import re
import secrets
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Violation(Exception):
    """Troupe broke a promise."""


def await_condition(what: str, patience: float, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + patience
    while not holds():
        if time.monotonic() > deadline:
            raise Violation(f"gave up after {patience:.0f} s waiting for {what}")
        time.sleep(0.2)


class Cluster:
    """The first daemon is the head's. Each store is small, so that blocks spill."""

    def __init__(self, troupe: Path, folder: Path, patience: float) -> None:
        self.troupe, self.folder, self.patience = troupe, folder, patience
        self.names = ["head", "node1", "node2"]
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        self.environment = {name: value for name, value in os.environ.items() if "TROUPE" not in name}
        self.environment |= {"TMPDIR": str(self.temporary), "TROUPE_TOKEN": secrets.token_hex(16)}
        self.environment |= {"TROUPE_HOME": str(folder / "head")}
        self.port = "0"
        self.daemons = {"head": self.start("head")}
        await_condition("the head to start", patience, self.read_port)
        self.environment["TROUPE_ADDRESS"] = f"127.0.0.1:{self.port}"
        self.daemons |= {name: self.start(name) for name in self.names[1:]}

    def read_port(self) -> bool:
        ready = re.search(r"ready at 127\.0\.0\.1:(\d+)", (self.folder / "head.log").read_text())
        self.port = ready[1] if ready else "0"
        return bool(ready)

    def start(self, name: str) -> subprocess.Popen[bytes]:
        role = ["--address", f"127.0.0.1:{self.port}"]
        if name == "head":
            role = ["--head", "--port", self.port, "--http-port", "0"]
        with (self.folder / f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                [self.troupe, "start", *role, "--block", "--cpus", "2", "--gpus", "none", "--store", "8M"],
                env=self.environment | {"TROUPE_HOME": str(self.folder / name)},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def revive(self) -> None:
        for name, daemon in self.daemons.items():
            if daemon.poll() is None:
                continue
            if daemon.returncode < 0 and daemon.returncode != -signal.SIGKILL:
                raise Violation(f"the daemon of {name} crashed with signal {-daemon.returncode}")
            self.daemons[name] = self.start(name)

    def ask(self, *words: str) -> Any:  # noqa: ANN401
        """What a command prints as JSON, or None while the head is away."""
        command: list[str | Path] = [self.troupe, *words, "--json"]
        answer = subprocess.run(command, env=self.environment, capture_output=True, timeout=self.patience)
        return json.loads(answer.stdout) if answer.returncode == 0 else None

    def is_whole(self) -> bool:
        self.revive()
        nodes = self.ask("list", "nodes") or []
        return sum(node["alive"] for node in nodes) == len(self.names)

    def is_idle(self) -> bool:
        """Whether nothing runs, is stored or is reserved."""
        nodes = self.ask("list", "nodes") or []
        free = all(node["available"] == node["capacity"] for node in nodes if node["alive"])
        return free and all(self.ask("list", kind) == [] for kind in ("actors", "tasks", "objects"))

    def spill_files(self) -> list[Path]:
        """The plain files in nodes' temporary folders. The others there are sockets."""
        found = (Path(top) / name for top, _, names in os.walk(self.temporary) for name in names)
        return [file for file in found if "troupe-job-" not in str(file) and file.is_file()]

    def stop(self) -> None:
        for name in reversed(self.names):
            self.daemons[name].terminate()
            if status := self.daemons[name].wait(self.patience):
                raise Violation(f"the daemon of {name} ended with status {status} when it was stopped")
