"""Runs the dataset workloads on Ray Data, DuckDB, Polars and `troupe-bench data`, and prints a table.

compare_data.py FOLDER [ROUNDS]     makes the input files in FOLDER if they are missing

The peers and Troupe take turns, for three rounds by default. A figure is the median, and a ratio is to the
fastest peer of the same round. Run it with a Python that has ray, duckdb, polars, pyarrow, pandas and numpy.
It exits with 1 if a target is missed.
"""

import statistics
import sys
from typing import Any

from compare_core import HERE, figures_of

# The least ratio to the fastest peer that Troupe aims for.
TARGETS = {
    "parquet_ingest_rows_per_s": 10,
    "csv_ingest_rows_per_s": 5,
    "shuffle_rows_per_s": 10,
    "csv_read_rows_per_s": 1,
    "sort_rows_per_s": 0.8,
    "group_few_rows_per_s": 0.8,
    "group_many_rows_per_s": 0.8,
    "group_sparse_few_rows_per_s": 0.8,
    "group_sparse_many_rows_per_s": 0.8,
    "group_text_rows_per_s": 0.8,
    "join_rows_per_s": 0.8,
}

Round = dict[str, tuple[float, str, float]]  # For each workload: Troupe's figure, the peer, and its figure.


def one_round(folder: str) -> Round:
    # Ray's script goes first, so that the input is as pyarrow writes it, and not as Troupe does.
    rays = figures_of(HERE / "peers/isolated", sys.executable, HERE / "peers/ray_data.py", folder)
    ours = figures_of(HERE.parent / "build/release/bin/troupe-bench", "data", folder)
    engines: dict[str, Any] = figures_of(sys.executable, HERE / "peers/engines_data.py", folder)
    print(f"A round beside {rays['peer']}, {engines['peer']}", file=sys.stderr)
    figures: Round = {}
    for key, figure in ours.items():
        peers = engines.get(key) or {"pyarrow" if "decode_only" in key else "ray": rays[key]}
        fastest = max(peers, key=peers.__getitem__)
        figures[key] = (figure, fastest, peers[fastest])
    return figures


def main(folder: str, round_count: str = "3") -> int:
    rounds = [one_round(folder) for _ in range(int(round_count))]
    missed = False
    print(f"{'millions of rows a second':32}{'Troupe':>8}{'peer':>16}{'ratio':>8}{'range':>16}{'target':>8}")
    for key in rounds[0]:
        ours, names, theirs = zip(*(figures[key] for figures in rounds), strict=True)
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        short = statistics.median(ratios) < TARGETS.get(key, 0)
        missed = missed or short
        print(
            f"{key:32}{statistics.median(ours) / 1e6:8.1f}{statistics.mode(names):>9}"
            f"{statistics.median(theirs) / 1e6:7.2f}{statistics.median(ratios):8.2f}"
            f"{min(ratios):9.2f} -{max(ratios):5.2f}{TARGETS.get(key, ''):>8}{'  missed' if short else ''}"
        )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) and not sys.argv[1].startswith("-") else __doc__)
