"""Runs `troupe-bench core` and the same workloads on Ray, one after the other, and prints a table.

Run it with a Python that has ray, numpy and psutil. It exits with 1 if a target is missed.
"""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent

# The least ratio to Ray that Troupe aims for. For times and memory it is Ray's figure over Troupe's.
TARGETS = {
    "startup_s": 30,
    "idle_pss_mib": 10,
    "tasks_sync_per_s": 40,
    "tasks_async_per_s": 200,
    "tasks_chained_per_s": 40,
    "actor_calls_sync_per_s": 30,
    "actor_calls_async_per_s": 200,
    "actors_created_per_s": 40,
    "put_get_small_per_s": 500,
}


def figures_of(*command: str | Path) -> dict[str, float]:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(json.loads(output.splitlines()[-1]))


def main() -> int:
    ours = figures_of(HERE.parent / "build/release/bin/troupe-bench", "core")
    rays = figures_of(HERE / "peers/isolated", sys.executable, HERE / "peers/ray_core.py")
    rows: list[tuple[str, float, float]] = []
    for key, target in TARGETS.items():
        rows.append((key, ours[key] / rays[key] if key.endswith("per_s") else rays[key] / ours[key], target))
    rows.append(
        ("put_pass_64mib_gib_per_s", ours["put_pass_64mib_gib_per_s"] / ours["memcpy_64mib_gib_per_s"], 0.8)
    )
    for calls in ("tcp_tasks", "tcp_actor_calls"):
        rows.append((f"{calls}_sync_per_s", ours[f"{calls}_sync_to_ping_pong"], 0.6))
        rows.append((f"{calls}_async_per_s", ours[f"{calls}_async_per_s"], 300_000))

    print(f"{'':28}{'Troupe':>12}{rays['peer']:>12}{'measure':>12}{'target':>10}")
    for key, measure, least in rows:
        peer = f"{rays[key]:.6g}" if key in rays else ""
        verdict = "" if measure >= least else "  missed"
        print(f"{key:28}{ours[key]:12.6g}{peer:>12}{measure:12.4g}{least:10g}{verdict}")
    return 0 if all(measure >= least for _, measure, least in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
