"""Times scripts/demo from a fresh clone to its first step, with no compiler cache.

    build_time.py [REVISION] [--rounds N] [--save FILE]

The unit is the processor time of compiling examples/first_program.cpp at -O2, so that the figure holds on a
faster or slower machine. The unit's headers are those of a fixed release, so that it does not move with the
code. The exit status is 1 if the demo takes longer than the target.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from rounds import Round, argument_parser, take_rounds

ROOT = Path(__file__).resolve().parent.parent
UNIT_RELEASE = "bcdc3fa"
UNIT_COMMAND = (
    "g++ -std=c++20 -O2 -DMSGPACK_NO_BOOST -Iruntime/include -Iactors/include -c examples/first_program.cpp"
)
UNIT_SAMPLES = 3
TARGET_UNITS = 90


def clone(revision: str, folder: Path) -> Path:
    commit = subprocess.check_output(["git", "rev-parse", revision], cwd=ROOT, text=True).strip()
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=folder, check=True)
    return folder


def processor_seconds(command: Sequence[str], folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        command, cwd=folder, env={**os.environ, "CCACHE_DISABLE": "1"}, stdout=sys.stderr, check=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def one_round(revision: str) -> Round:
    with tempfile.TemporaryDirectory() as scratch:
        release, timed = clone(UNIT_RELEASE, Path(scratch, "unit")), clone(revision, Path(scratch, "timed"))
        units = [processor_seconds(UNIT_COMMAND.split(), release) for _ in range(UNIT_SAMPLES)]
        start = time.monotonic()
        demo = processor_seconds(
            ["scripts/demo", "--set=run.steps=1", "--set=optimizer.warmup_steps=0"], timed
        )
        waited = time.monotonic() - start
        units += [processor_seconds(UNIT_COMMAND.split(), release) for _ in range(UNIT_SAMPLES)]
    return {"troupe": {"waited_s": waited, "processor_s": demo, "unit_s": statistics.median(units)}}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("revision", nargs="?", default="HEAD", help="the commit to time")
    args = parser.parse_args()

    results = take_rounds("build", lambda: one_round(args.revision), args)
    units = [one["troupe"]["processor_s"] / one["troupe"]["unit_s"] for one in results.rounds]
    results.report("The demo's first step, in units", units, most=TARGET_UNITS)
    results.exit()


if __name__ == "__main__":
    main()
