"""Kills and freezes a cluster's processes, in an order drawn from a seed."""

import random
import signal
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from cluster import Cluster
from family import Process, family_of

# How often each fault comes in a shuffled deck. A machine is a daemon with its node and workers.
DECK = {
    "kill worker": 8,
    "freeze worker": 3,
    "kill node process": 1,
    "kill node daemon": 1,
    "kill node machine": 1,
    "freeze node process": 1,
    "freeze node machine": 2,
    "kill head process": 1,
    "kill head daemon": 1,
    "kill head machine": 1,
    "freeze head process": 1,
    "freeze head machine": 1,
}
# Around the 3 s after which an actor pauses, and the 8 s after which a silent node is dead.
FREEZE_SECONDS = [1, 4, 7, 12]
# How long after the head is back a call may still fail for its absence.
AFTERMATH_SECONDS = 20


@dataclass(frozen=True)
class Fault:
    kind: str
    ended: float


class Faults:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster = cluster
        self.random = random.Random(seed)
        self.kinds = self.deal(random.Random(seed))
        self.made: list[Fault] = []
        self.frozen: list[tuple[float, Process]] = []
        self.began = self.due = time.monotonic()

    @staticmethod
    def deal(dealer: random.Random) -> Iterator[str]:
        deck = list(Counter(DECK).elements())
        while True:
            yield from dealer.sample(deck, len(deck))

    def victims_of(self, kind: str) -> list[Process]:
        _, whom, *part = kind.split()
        names = {"worker": self.cluster.names, "head": ["head"], "node": self.cluster.names[1:]}[whom]
        families = [family_of(self.cluster.daemons[name].pid) for name in names]
        if whom == "worker":
            workers = [each for family in families for each in family if each.name == "troupe-worker"]
            return self.random.sample(workers, min(len(workers), 1))
        family = self.random.choice(families)
        if part == ["machine"]:
            # A job's shepherd is left to end its job, and to remove the folder that a reboot would.
            return [each for each in family if each.name != "troupe-shepherd"]
        return family[:1] if part == ["daemon"] else [each for each in family if each.name == "troupe-node"]

    def make_next(self) -> None:
        """Does nothing before the next is due. Faults overlap, except that the head gets time to recover."""
        if time.monotonic() < self.due:
            return
        kind = next(self.kinds)
        freezes = kind.startswith("freeze")
        seconds = self.random.choice(FREEZE_SECONDS) if freezes else 0
        victims = self.victims_of(kind)
        # Stopped first, the processes of a machine all die at once, and none tidies up for another.
        victims = [each for each in victims if each.send(signal.SIGSTOP)]
        now = time.monotonic()
        if freezes:
            self.frozen += [(now + seconds, each) for each in victims]
        else:
            for each in reversed(victims):
                each.send(signal.SIGKILL)
        if victims:
            self.made.append(Fault(kind, now + seconds))
            span = f" for {seconds} s" if freezes else ""
            print(f"{now - self.began:6.1f} s: {kind}{span}: {[each.pid for each in victims]}", flush=True)
        self.due = now + self.random.uniform(1, 4) + (seconds + 6 if " head " in kind else 0)

    def thaw(self, everything: bool = False) -> None:
        now = time.monotonic()
        ready = [entry for entry in self.frozen if everything or entry[0] <= now]
        self.frozen = [entry for entry in self.frozen if entry not in ready]
        for _, process in ready:
            process.send(signal.SIGCONT)

    def count_since(self, start: float) -> int:
        return sum(fault.ended >= start for fault in self.made)

    def head_was_hit_lately(self) -> bool:
        since = time.monotonic() - AFTERMATH_SECONDS
        return any(" head " in fault.kind and fault.ended >= since for fault in self.made)
