"""What runs while faults are made, and which outcomes are allowed."""

import json
import re
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from pathlib import Path

from cluster import Cluster, Violation
from family import descendants
from faults import Faults, is_job_command, is_shepherd

TRAINING = """\
model = { architecture = "gpt2", layers = 1, heads = 2, width = 32, context = 32, vocabulary = 256 }
data = { train = "text.txt" }

[run]
steps = 500
batch = 4
workers = 2
zero_stage = 2
checkpoint_every = 50
max_restarts = 1000
"""
# How long after a fault the head's node may still be away, and how long it may outlast its killed daemon.
RECOVERY_SECONDS = 20
DYING_SECONDS = 3


class Workload(ABC):
    """A command that is started again whenever it ends, and that must keep getting somewhere."""

    def __init__(self, name: str, cluster: Cluster) -> None:
        self.name, self.cluster = name, cluster
        self.log = cluster.folder / f"{name}.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.right = self.interrupted = self.log_start = 0
        self.progressed = self.started = time.monotonic()

    @abstractmethod
    def command(self) -> list[str | Path]: ...

    @abstractmethod
    def has_progressed(self) -> bool:
        """Since the last call."""

    @abstractmethod
    def judge(self, status: int, output: str, faults: Faults) -> None:
        """Raises Violation unless the command may end so."""

    def wants_to_finish(self) -> bool:
        return False

    def may_start(self) -> bool:
        return True

    def lost_head(self, faults: Faults, joined: bool) -> bool:
        """A frozen or absent head's node turns a newcomer away. Only its death ends one that has joined."""
        if joined:
            return any(fault.ends_cluster for fault in faults.since(self.started - DYING_SECONDS))
        return any(fault.hits_head_node for fault in faults.since(self.started - RECOVERY_SECONDS))

    def tend(self, faults: Faults, more: bool) -> bool:
        """Returns whether it is still at work."""
        if self.process and (status := self.process.poll()) is not None:
            self.process = None
            self.judge(status, self.log.read_bytes()[self.log_start :].decode(errors="replace"), faults)
            self.interrupted += status != 0
        if self.has_progressed():
            self.progressed = time.monotonic()
        if not self.process and not more and not self.wants_to_finish():
            return False
        if time.monotonic() - self.progressed > self.cluster.patience:
            raise Violation(f"{self.name} has got nowhere for {self.cluster.patience:.0f} s")
        if not self.process and time.monotonic() > self.started + 1 and self.may_start():
            self.started = time.monotonic()
            with self.log.open("ab") as log:
                self.log_start = log.tell()
                self.process = subprocess.Popen(
                    self.command(), env=self.cluster.environment, stdout=log, stderr=log
                )
        return True


class Program(Workload):
    """One of those in workload.cpp, which check their own results."""

    def __init__(self, name: str, cluster: Cluster, program: Path) -> None:
        super().__init__(name, cluster)
        self.program = program
        self.log.touch()

    def command(self) -> list[str | Path]:
        return [self.program, self.name, self.cluster.folder]

    def has_progressed(self) -> bool:
        before, self.right = self.right, self.log.read_bytes().splitlines().count(b"right")
        return self.right > before

    def met_frozen_head(self, output: str, faults: Faults) -> bool:
        """A program that is not a job cannot join while the head's process is frozen."""
        timed_out = "joined\n" not in output and "did not finish the handshake" in output
        return timed_out and any(fault.outlasts_handshake for fault in faults.since(self.started))

    def judge(self, status: int, output: str, faults: Faults) -> None:
        failure = re.search(r"^failed (\w+) .*", output, re.M) if status == 1 else None
        code = failure[1] if failure else ""
        if status == 0 or (code == "Disconnected" and self.lost_head(faults, "joined\n" in output)):
            return
        if code == "Disconnected" and self.met_frozen_head(output, faults):
            return
        # A dataset's tasks have three retries, which four losses in one round can use up.
        lost_nodes = len(
            re.findall(r"node \d+ was lost", output.rpartition("right\n")[2].partition("failed ")[0])
        )
        lost_workers = sum(fault.kind == "kill worker" for fault in faults.since(self.progressed - 1))
        if not (self.name == "shuffle" and code == "WorkerDied" and lost_nodes + lost_workers > 3):
            raise Violation(f"{self.name} ended with status {status}: {output[-1000:]}")


class Training(Workload):
    """A job that goes on by itself after losing workers or nodes, and is submitted again with --resume only
    after losing the cluster or a process of its own. It must end as an undisturbed run does, bit for bit."""

    def __init__(self, cluster: Cluster, text: Path) -> None:
        super().__init__("training", cluster)
        self.config, self.run = cluster.folder / "train.toml", cluster.folder / "run"
        self.config.write_text(TRAINING)
        shutil.copy(text, cluster.folder / "text.txt")
        self.furthest_step = 0
        calm = subprocess.run(
            self.command(), env=cluster.environment, capture_output=True, text=True, timeout=cluster.patience
        )
        if calm.returncode != 0:
            raise Violation(f"training failed with no fault: {calm.stdout}{calm.stderr}")
        self.expected = self.take_result()
        shutil.rmtree(self.run)

    def command(self) -> list[str | Path]:
        train: list[str | Path] = ["troupe", "train", self.config, f"--set=run.output={self.run}"]
        return [
            self.cluster.troupe,
            "job",
            "submit",
            "--",
            *train,
            *(["--resume"] if self.run.exists() else []),
        ]

    def may_start(self) -> bool:
        """The last job's processes get a grace period, and hold the run's folder until they have ended."""
        return not any(is_shepherd(each) or is_job_command(each) for each in descendants())

    def take_result(self) -> tuple[list[tuple[int, float]], bytes]:
        lines = map(json.loads, (self.run / "metrics.jsonl").read_text().splitlines())
        losses = [(line["step"], line["loss"]) for line in lines]
        weights = (self.run / "model" / "model.safetensors").read_bytes()
        return losses, weights

    def has_progressed(self) -> bool:
        """Steps that are done again do not count."""
        try:
            steps = (self.run / "metrics.jsonl").read_bytes().count(b"\n")
        except FileNotFoundError:
            steps = 0
        before, self.furthest_step = self.furthest_step, max(self.furthest_step, steps)
        return steps > before

    def wants_to_finish(self) -> bool:
        return self.run.exists()

    def judge(self, status: int, output: str, faults: Faults) -> None:
        if status == 0:
            if self.take_result() != self.expected:
                raise Violation(f"the losses or weights in {self.run} differ from an undisturbed run's")
            shutil.rmtree(self.run)
            self.right += 1
            self.furthest_step = 0
            return
        joined = re.search(r"^Training \d+ parameters", output, re.M) is not None
        if not self.lost_head(faults, joined) and not any(
            each.ends_job for each in faults.since(self.started)
        ):
            raise Violation(f"the training job ended with status {status}: {output[-1000:]}")
