"""Kills and freezes a cluster's processes, and resets its links, in an order drawn from a seed."""

import random
import signal
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cluster import Cluster
from family import Process, family_of
from links import connections_between

# How often each fault comes in a shuffled deck. A machine is a daemon with its node, workers and jobs. The
# head's process is not the head's node, which starts it again.
DECK = {
    "kill worker": 6,
    "kill training worker": 2,
    "freeze worker": 3,
    "kill node process": 1,
    "kill node daemon": 1,
    "kill node machine": 1,
    "freeze node process": 1,
    "freeze node machine": 2,
    "kill head process": 4,
    "kill head node": 1,
    "kill head daemon": 1,
    "kill head machine": 1,
    "freeze head process": 2,
    "freeze head node": 1,
    "freeze head machine": 1,
    "kill job shepherd": 1,
    "kill job command": 1,
    "freeze job shepherd": 1,
    "freeze job command": 1,
    "reset one link": 3,
    "reset every link": 2,
}
# Around the 3 s after which an actor pauses, and the 8 s after which a silent node is dead.
FREEZE_SECONDS = [1, 4, 7, 12]
# Also past the 15 s that a command waits for one answer.
HEAD_FREEZE_SECONDS = [*FREEZE_SECONDS, 20]
HANDSHAKE_SECONDS = 3


@dataclass(frozen=True)
class Fault:
    kind: str
    ended: float
    ends_job: bool
    seconds: int = 0

    @property
    def outlasts_handshake(self) -> bool:
        return self.kind == "freeze head process" and self.seconds >= HANDSHAKE_SECONDS

    @property
    def hits_head_node(self) -> bool:
        """The head's process alone is no excuse for a job, or a program that has joined, to fail."""
        return " head " in self.kind and not self.kind.endswith(" process")

    @property
    def ends_cluster(self) -> bool:
        return self.hits_head_node and self.kind.startswith("kill")


def is_shepherd(process: Process) -> bool:
    return process.arguments()[1:2] == ["shepherd"]


def is_job_command(process: Process) -> bool:
    return process.runs("troupe-compute") and process.name != "troupe-worker"


def is_vital_to_job(process: Process) -> bool:
    """The only workers of the cluster's own program are jobs' supervisors."""
    is_supervisor = process.name == "troupe-worker" and process.runs("troupe-cluster")
    return is_supervisor or is_shepherd(process) or is_job_command(process)


class Faults:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster = cluster
        self.random = random.Random(seed)
        self.kinds = self.deal(random.Random(seed))
        self.made: list[Fault] = []
        self.frozen: list[tuple[float, Process]] = []
        # A job's folder stays if its shepherd is killed, since nobody else knows whether it was written to.
        self.abandoned: set[Path] = set()
        self.began = self.due = time.monotonic()

    @staticmethod
    def deal(dealer: random.Random) -> Iterator[str]:
        deck = list(Counter(DECK).elements())
        while True:
            yield from dealer.sample(deck, len(deck))

    def victims_of(self, kind: str) -> list[Process]:
        target = kind.partition(" ")[2]
        whom, _, part = target.partition(" ")
        if whom in ("head", "node"):
            name = "head" if whom == "head" else self.random.choice(self.cluster.names[1:])
            family = family_of(self.cluster.daemons[name].pid)
            nodes = [each for each in family if each.name == "troupe-node"]
            heads = [each for each in family if each.name == "troupe-head"]
            process = heads if whom == "head" else nodes
            return {"machine": family, "daemon": family[:1], "node": nodes, "process": process}[part]
        everyone = [each for daemon in self.cluster.daemons.values() for each in family_of(daemon.pid)]
        workers = [each for each in everyone if each.name == "troupe-worker"]
        candidates = {
            "worker": workers,
            "training worker": [each for each in workers if each.runs("troupe-compute")],
            "job shepherd": [each for each in everyone if is_shepherd(each)],
            "job command": [each for each in everyone if is_job_command(each)],
        }[target]
        return self.random.sample(candidates, min(len(candidates), 1))

    def make_next(self) -> None:
        """Does nothing before the next is due. Faults overlap, but the head's node gets time to recover."""
        if time.monotonic() < self.due:
            return
        kind = next(self.kinds)
        if kind.startswith("reset"):
            self.reset_links(kind)
            return
        freezes = kind.startswith("freeze")
        lengths = HEAD_FREEZE_SECONDS if kind == "freeze head process" else FREEZE_SECONDS
        seconds = self.random.choice(lengths) if freezes else 0
        victims = self.victims_of(kind)
        # Stopped first, the processes of a machine all die at once, and none tidies up for another.
        victims = [each for each in victims if each.send(signal.SIGSTOP)]
        now = time.monotonic()
        ends_job = not freezes and any(map(is_vital_to_job, victims))
        fault = Fault(kind, now + seconds, ends_job, seconds)
        if freezes:
            self.frozen += [(now + seconds, each) for each in victims]
        else:
            self.abandoned |= {Path(each.arguments()[2]) for each in victims if is_shepherd(each)}
            for each in reversed(victims):
                each.send(signal.SIGKILL)
        if victims:
            self.made.append(fault)
            span = f" for {seconds} s" if freezes else ""
            print(f"{now - self.began:6.1f} s: {kind}{span}: {[each.pid for each in victims]}", flush=True)
        self.due = now + self.random.uniform(1, 4) + (seconds + 6 if fault.hits_head_node else 0)

    def reset_links(self, kind: str) -> None:
        everyone = [each for daemon in self.cluster.daemons.values() for each in family_of(daemon.pid)]
        with connections_between([each for each in everyone if each.name == "troupe-node"]) as links:
            chosen = self.random.sample(links, min(len(links), 1)) if kind == "reset one link" else links
            ports = [link.ports for link in chosen if link.reset()]
        now = time.monotonic()
        if ports:
            self.made.append(Fault(kind, now, ends_job=False))
            print(f"{now - self.began:6.1f} s: {kind}: {ports}", flush=True)
        self.due = now + self.random.uniform(1, 4)

    def thaw(self, everything: bool = False) -> None:
        now = time.monotonic()
        ready = [entry for entry in self.frozen if everything or entry[0] <= now]
        self.frozen = [entry for entry in self.frozen if entry not in ready]
        for _, process in ready:
            process.send(signal.SIGCONT)

    def since(self, start: float) -> list[Fault]:
        return [fault for fault in self.made if fault.ended >= start]
