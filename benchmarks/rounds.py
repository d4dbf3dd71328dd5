"""Repeats a command that prints a JSON object of figures, and prints each figure's median and range.

    rounds.py [--rounds N] [--save FILE] COMMAND [ARGUMENT]...

For example: rounds.py build/release/bin/troupe-bench scale

The other benchmarks import this module to take their rounds, print them and save them for plot.py.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

HERE = Path(__file__).resolve().parent
TROUPE_BENCH = HERE.parent / "build/release/bin/troupe-bench"
ISOLATED = HERE / "peers/isolated"
# The command sees only its own processes, and they all end when it does.
OWN_PROCESSES = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")

# A name ends in its unit. More is better for a rate (`_per_s`), and less for a time (`_s`) or size (`_mib`).
Figures = dict[str, float]
# The figures of each contender. Troupe's names begin with "troupe", and all others are peers.
Round = dict[str, Figures]


def figures_of(*command: str | Path) -> dict[str, Any]:
    """Runs a command, and returns the last JSON object that it printed on a line of its own."""
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    objects = [line for line in run.stdout.splitlines() if line.startswith("{")]
    if run.returncode != 0 or not objects:
        problem = f"ended with the status {run.returncode}" if run.returncode else "printed no JSON object"
        sys.exit(f"{run.stdout}{' '.join(map(str, command))} {problem}")
    figures: dict[str, Any] = json.loads(objects[-1])
    if peer := figures.pop("peer", None):
        print(f"Measured {peer}", file=sys.stderr)
    return figures


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    return f"{number(statistics.median(values))} ({number(min(values))} to {number(max(values))})"


def peers_in(one: Round, key: str) -> list[str]:
    return [name for name, figures in one.items() if key in figures and not name.startswith("troupe")]


def advantage(one: Round, key: str, peer: str, ours: str = "troupe") -> float:
    """How many times better Troupe's figure is than a peer's."""
    return one[ours][key] / one[peer][key] if key.endswith("_per_s") else one[peer][key] / one[ours][key]


def best_peer(one: Round, key: str, ours: str = "troupe") -> str:
    return min(peers_in(one, key), key=lambda peer: advantage(one, key, peer, ours))


@dataclass
class Results:
    suite: str
    rounds: list[Round]
    missed: bool = False

    @staticmethod
    def load(file: Path) -> "Results":
        saved = json.loads(file.read_text())
        return Results(saved["suite"], saved["rounds"])

    def save(self, file: Path) -> None:
        saved = {"suite": self.suite, "arguments": sys.argv[1:], "rounds": self.rounds}
        file.write_text(json.dumps(saved, indent=1) + "\n")

    def ratios(self, key: str, ours: str = "troupe") -> list[float]:
        """Troupe's advantage in each round, over the best peer of that round."""
        return [advantage(one, key, best_peer(one, key, ours), ours) for one in self.rounds]

    def print_figures(self) -> None:
        first = self.rounds[0]
        keys = dict.fromkeys(key for figures in first.values() for key in figures)
        print(f"{self.suite}: the median and range of {len(self.rounds)} round(s)")
        for key in keys:
            for row, name in enumerate(name for name in first if key in first[name]):
                values = [one[name][key] for one in self.rounds]
                print(f"{'' if row else key:44}{name:18}{spread(values)}")
        print()

    def report(
        self, label: str, values: Sequence[float], least: float = -math.inf, most: float = math.inf
    ) -> None:
        """Prints a figure that has one value a round. Its median is held to the target, if it has one."""
        met = least <= statistics.median(values) <= most
        self.missed |= not met
        target = "".join(f"target {number(bound)}" for bound in (least, most) if math.isfinite(bound))
        print(f"{label:61} {spread(values):32} {target}{'' if met else ', missed'}".rstrip())

    def report_ratio(self, key: str, least: float = -math.inf, ours: str = "troupe") -> None:
        peers = dict.fromkeys(best_peer(one, key, ours) for one in self.rounds)
        self.report(f"{key}: {ours} against {' or '.join(peers)}", self.ratios(key, ours), least)

    def exit(self) -> NoReturn:
        sys.exit(1 if self.missed else 0)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Has the options that `take_rounds` reads."""

    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"it is {text}; it must be at least 1")
        return int(text)

    def new_file(text: str) -> Path:
        if not Path(text).parent.is_dir():
            raise argparse.ArgumentTypeError(f"there is no folder {Path(text).parent}")
        return Path(text)

    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=count, default=3, metavar="N", help="3 by default")
    parser.add_argument("--save", type=new_file, metavar="FILE", help="writes each round's figures as JSON")
    return parser


def take_rounds(suite: str, one_round: Callable[[], Round], args: argparse.Namespace) -> Results:
    """Prints the figures at the end. It saves after every round, so a later failure loses only one.

    A round runs each contender once. They take turns because a shared machine's speed drifts.
    """
    results = Results(suite, [])
    for index in range(args.rounds):
        start = time.monotonic()
        results.rounds.append(one_round())
        print(f"Round {index + 1} of {args.rounds} took {time.monotonic() - start:.0f} s", file=sys.stderr)
        if args.save:
            results.save(args.save)
    results.print_figures()
    return results


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("command")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    suite = " ".join([Path(args.command).name, *args.arguments])
    take_rounds(suite, lambda: {"troupe": figures_of(args.command, *args.arguments)}, args)


if __name__ == "__main__":
    main()
