"""Checks Troupe on this machine's GPUs, and shows where a training step's time goes."""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from archive import PackError, build_programs, pack
from machine import Machine
from steps import GROUPS, STEPS, choose_steps, run_steps


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        choices=[*GROUPS, *(step.name for step in STEPS)],
        metavar="NAME",
        help=f"run just these steps or groups; each group fits ten minutes: {', '.join(GROUPS)}",
    )
    parser.add_argument("--list", action="store_true", help="print the steps and their time limits")
    parser.add_argument(
        "--rehearse", action="store_true", help="use the emulator and tiny models, and no GPU"
    )
    parser.add_argument("--logs", type=Path, help="add the logs to this folder, not to a new temporary one")
    parser.add_argument("--pack", type=Path, metavar="ARCHIVE", help="write a .tar.xz instead of checking")
    parser.add_argument("--build", type=Path, help="use this finished build folder, and build nothing")
    args = parser.parse_args()
    if args.pack and (args.only or args.logs or args.rehearse or args.list):
        parser.error("--pack checks nothing, so it takes no other option but --build")
    if args.pack and not args.pack.name.endswith(".tar.xz"):
        parser.error(f"--pack is {args.pack}; the archive's name must end in .tar.xz")
    return args


def main() -> int:
    args = parse_arguments()
    steps = choose_steps(args.only)
    if args.list:
        for step in steps:
            print(f"{step.name:<15}{step.group:<12}{step.seconds:4} s")
        print(f"{'at most':<27}{sum(step.seconds for step in steps):4} s")
        return 0

    build = args.build.resolve() if args.build else build_programs()
    if args.pack:
        pack(build, args.pack)
        return 0

    if args.rehearse:
        os.environ.setdefault("STAND_IN_GPUS", "hh")
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    logs = args.logs or Path(tempfile.mkdtemp(prefix="troupe-gpu-check-"))
    logs.mkdir(parents=True, exist_ok=True)
    print(f"The logs are in {logs}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        machine = Machine(build, logs, Path(scratch) / "step", args.rehearse)
        return 0 if run_steps(machine, steps) else 1


if __name__ == "__main__":
    # Leaving by an exception ends the running program, and logs what it had printed.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except (OSError, PackError) as error:
        sys.exit(f"gpu-check: {error}")
