"""Runs one release's command and programs, with a state folder and ports of their own."""

import json
import os
import re
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

PATIENCE = 300  # Seconds.
ORDERS = ("plain", "shuffled")


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s until {what}")
        time.sleep(0.05)


def json_lines(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text().splitlines()]


@dataclass(frozen=True)
class Release:
    command: Path  # bin/troupe
    programs: Path  # The folder of `ledger` and `positions`, built against that release.
    folder: Path  # The current folder of all that is run.
    variables: dict[str, str] = field(default_factory=dict)

    def with_variables(self, **variables: str) -> Self:
        return replace(self, variables=self.variables | variables)

    def joined_to(self, head: "Head") -> Self:
        return self.with_variables(TROUPE_ADDRESS=head.address)

    def attempt(self, *words: str | Path) -> subprocess.CompletedProcess[str]:
        # A head stores its programs' environments, so none of the caller's is passed on.
        environment = {"PATH": os.defpath, "TROUPE_HOME": str(self.folder / "state")} | self.variables
        return subprocess.run(
            words,
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def run(self, *words: str | Path) -> str:
        result = self.attempt(*words)
        if result.returncode != 0:
            raise AssertionError(f"{words} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
        return result.stdout

    def troupe(self, *arguments: str | Path) -> str:
        return self.run(self.command, *arguments)

    def program(self, name: str, *arguments: str) -> str:
        return self.run(self.programs / name, *arguments).strip()

    def listing(self, *arguments: str) -> list[dict[str, Any]]:
        return list(json.loads(self.troupe(*arguments, "--json")))

    @contextmanager
    def head(self, port: str = "0", cpus: str = "4") -> Iterator["Head"]:
        """A head on loopback, whose state folder is `state`."""
        output = self.troupe("start", "--head", "--port", port, "--http-port", "0", "--cpus", cpus)
        try:
            address = re.findall(r"ready at (\S+)", output)[0]
            yield Head(address, re.findall(r"http://\S+", output)[0], self.folder / "state/token")
        finally:
            self.troupe("stop")

    @contextmanager
    def node(self, head: "Head", *options: str) -> Iterator[None]:
        own = self.with_variables(TROUPE_HOME=str(self.folder / "node-state"))
        own.troupe(
            "start", "--address", head.address, "--token-file", head.token_file, "--cpus", "4", *options
        )
        try:
            yield
        finally:
            own.troupe("stop")


@dataclass(frozen=True)
class Head:
    address: str
    url: str
    token_file: Path

    def get(self, route: str) -> object:
        headers = {"Authorization": f"Bearer {self.token_file.read_text().strip()}"}
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(self.url + route, headers=headers)
        with without_proxy.open(request, timeout=PATIENCE) as response:
            return json.load(response)
