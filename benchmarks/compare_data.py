"""Runs the dataset workloads on Ray Data and then `troupe-bench data` on the same files, and prints a table.

compare_data.py FOLDER     makes the input files in FOLDER if they are missing

Run it with a Python that has ray, pyarrow, pandas and numpy. It exits with 1 if a target is missed.
"""

import sys

from compare_core import HERE, figures_of

# The least ratio to Ray Data that Troupe aims for.
TARGETS = {"parquet_ingest_rows_per_s": 10, "csv_ingest_rows_per_s": 5, "shuffle_rows_per_s": 10}


def main(folder: str) -> int:
    # Ray's script goes first, so that the input is as pyarrow writes it, and not as Troupe does.
    rays = figures_of(HERE / "peers/isolated", sys.executable, HERE / "peers/ray_data.py", folder)
    ours = figures_of(HERE.parent / "build/release/bin/troupe-bench", "data", folder)
    missed = [key for key, least in TARGETS.items() if ours[key] < least * rays[key]]
    print(f"{'':32}{'Troupe':>12}{rays['peer']:>12}{'ratio':>8}{'target':>8}")
    for key, figure in ours.items():
        verdict = f"{TARGETS.get(key, ''):>8}{'  missed' if key in missed else ''}"
        print(f"{key:32}{figure:12,.0f}{rays[key]:12,.0f}{figure / rays[key]:8.1f}{verdict}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 and not sys.argv[1].startswith("-") else __doc__)
