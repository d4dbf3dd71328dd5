"""Runs tasks, actors, a shuffle and a training job on three nodes, while killing and freezing workers, nodes
and the head, and resetting links. It fails if a result is wrong, work hangs, or anything is left behind."""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from cluster import Cluster, Violation, await_condition
from family import adopt_orphans, descendants
from faults import Faults
from workloads import Program, Training, Workload

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "release"


def named_memory() -> set[str]:
    """Troupe's shared memory should have no name at all, and so end with its processes."""
    return {name for name in os.listdir("/dev/shm") if "troupe" in name}


def disturb(cluster: Cluster, workloads: list[Workload], faults: Faults, seconds: float) -> int:
    """Returns the most spill files that there were at once."""
    spilled = 0
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        faults.make_next()
        faults.thaw()
        cluster.revive()
        for workload in workloads:
            workload.tend(faults, more=True)
        spilled = max(spilled, len(cluster.spill_files()))
        time.sleep(0.25)
    faults.thaw(everything=True)
    (cluster.folder / "stop").touch()
    while workloads := [workload for workload in workloads if workload.tend(faults, more=False)]:
        cluster.revive()
        time.sleep(0.25)
    return spilled


def check_nothing_is_left(cluster: Cluster, faults: Faults) -> None:
    patience = cluster.patience
    await_condition("every node to be back", patience, cluster.is_whole)
    await_condition("actors, tasks, objects and leases to be freed", patience, cluster.is_idle)
    await_condition("the spill files to go", patience, lambda: not cluster.spill_files())
    cluster.stop()
    await_condition("every process to end", patience, lambda: not descendants())
    homes = [cluster.folder / name for name in cluster.names]
    in_homes = {path for home in homes for path in home.rglob("troupe-??????") if path.is_dir()}
    if left := (set(cluster.temporary.iterdir()) - faults.abandoned) | in_homes:
        raise Violation(f"files are left: {sorted(map(str, left))}")


def check_nothing_crashed(cluster: Cluster) -> None:
    """Troupe recovers from a crash of its own as from a fault, so only the logs tell of it."""
    for log in cluster.folder.glob("*.log"):
        text = log.read_text(errors="replace")
        if crash := re.search(r"^.*(\(SIG(SEGV|BUS|ILL|FPE|ABRT)\)|terminate called).*", text, re.M):
            raise Violation(f"{log.name} tells of a crash: {crash[0]}")


def run(cluster: Cluster, seconds: float, seed: int) -> None:
    memory_before = named_memory()
    await_condition("the nodes to join", cluster.patience, cluster.is_whole)
    training = Training(cluster, ROOT / "LICENSE")
    program = BUILD / "tests" / "chaos-workload"
    workloads = [training, *(Program(name, cluster, program) for name in ("tasks", "actors", "shuffle"))]
    training.progressed = time.monotonic()
    faults = Faults(cluster, seed)
    spilled = disturb(cluster, workloads, faults, seconds)
    check_nothing_is_left(cluster, faults)
    check_nothing_crashed(cluster)
    if left := named_memory() - memory_before:
        raise Violation(f"shared memory is left: {left}")
    restarts = training.log.read_bytes().count(b"Restarting the gang")
    seen = {f"finished round of {workload.name}": workload.right for workload in workloads}
    seen |= {"spill file": spilled, "restart of the training gang": restarts}
    seen |= {"reset link": sum(fault.kind.startswith("reset") for fault in faults.made)}
    if missing := [what for what, count in seen.items() if count == 0]:
        raise Violation(
            f"the run shows too little, with no {' and no '.join(missing)}; give it more --seconds"
        )

    print()
    for kind, count in sorted(Counter(fault.kind for fault in faults.made).items()):
        print(f"{count:4} x {kind}")
    for workload in workloads:
        print(f"{workload.name}: {workload.right} right, {workload.interrupted} ended by a due error")
    print(f"{len(faults.made)} faults, {restarts} restarts of the gang, and up to {spilled} spill files.")
    print("Nothing was wrong, hung or left.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="how long to make faults (600)")
    parser.add_argument("--seed", type=int, default=1, help="for the order of the faults (1)")
    parser.add_argument("--patience", type=float, default=180, help="idle seconds that are a hang (180)")
    arguments = parser.parse_args()

    adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Seed {arguments.seed}. The logs are in {folder}, which stays if the run fails.", flush=True)
    try:
        run(Cluster(BUILD / "bin" / "troupe", folder, arguments.patience), arguments.seconds, arguments.seed)
    except (Violation, subprocess.TimeoutExpired) as violation:
        (folder / "processes.log").write_text("".join(f"{each}\n" for each in descendants()))
        sys.exit(f"chaos: {violation}")
    finally:
        while left := descendants():
            for each in left:
                each.send(signal.SIGKILL)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
