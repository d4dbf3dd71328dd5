"""Runs the dataset workloads on Ray Data, DuckDB, Polars and `troupe-bench data`, and prints a table.

    compare_data.py FOLDER [--rounds N] [--save FILE]

It makes the input files in FOLDER if they are missing. The peers and Troupe take turns, and a ratio is to the
fastest peer of the same round. Run it as root, with a Python that has ray, duckdb, polars, pyarrow, pandas
and numpy. It exits with 1 if a target is missed.
"""

import math
import sys

from rounds import HERE, ISOLATED, TROUPE_BENCH, Round, argument_parser, figures_of, take_rounds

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
DECODING = "parquet_decode_only_rows_per_s"


def one_round(folder: str) -> Round:
    # Ray's script goes first, so that the input is as pyarrow writes it, and not as Troupe does.
    rays = figures_of(ISOLATED, sys.executable, HERE / "peers/ray_data.py", folder)
    figures = {"troupe": figures_of(TROUPE_BENCH, "data", folder), "ray_data": rays}
    figures["pyarrow"] = {DECODING: rays.pop(DECODING)}
    for key, rates in figures_of(sys.executable, HERE / "peers/engines_data.py", folder).items():
        for engine, rate in rates.items():
            figures.setdefault(engine, {})[key] = rate
    return figures


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("folder")
    args = parser.parse_args()
    results = take_rounds("data", lambda: one_round(args.folder), args)
    for key in results.rounds[0]["troupe"]:
        results.report_ratio(key, TARGETS.get(key, -math.inf))
    results.exit()


if __name__ == "__main__":
    main()
