"""Joins two tables of 2 GiB within a budget of 256 MiB, and checks the rows against DuckDB's.

    compare_join.py FOLDER [--rounds N] [--save FILE]

It makes the tables in FOLDER if they are missing. A round runs `troupe-bench data-join` twice, the second
time killing a node halfway. A tenth of the left rows share one key. Run it with a Python that has duckdb.
It exits with 1 if rows differ, or if memory passes 1 GiB in any round.
"""

import shutil
import sys
from pathlib import Path

import duckdb
from rounds import TROUPE_BENCH, Figures, argument_parser, figures_of, take_rounds

ROWS = 2**31 // 256
MOST_MIB = 1024


def make_table(folder: Path, key: str, name: str) -> None:
    if not folder.exists():
        duckdb.execute(
            f"copy (select ({key})::bigint id, i {name}_row, repeat(md5('{name}' || i), 8)[:236] {name}_text "
            f"from range({ROWS}) t(i)) to $1 (format parquet, per_thread_output, row_group_size 32768)",
            [str(folder)],
        )


def digest(rows: str, folders: list[Path]) -> object:
    """The number of rows, and a sum over their values that no order changes."""
    query = f"select count(*), sum(hash(id, left_row, left_text, right_row, right_text)) from {rows}"
    return duckdb.execute(query, [f"{folder}/*.parquet" for folder in folders]).fetchall()


def checked_join(folder: Path, expected: object, *fault: str) -> Figures:
    joined = folder / "joined"
    shutil.rmtree(joined, ignore_errors=True)
    figures = figures_of(TROUPE_BENCH, "data-join", folder, *fault)
    if digest("read_parquet($1)", [joined]) != expected:
        sys.exit(f"the rows in {joined} differ from DuckDB's")
    return figures


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    left, right = args.folder / "left", args.folder / "right"
    args.folder.mkdir(parents=True, exist_ok=True)
    make_table(left, f"if(i % 10 = 0, 7, hash(i) % {ROWS * 5 // 4})", "left")
    make_table(right, f"i * 7919 % {ROWS}", "right")
    expected = digest("read_parquet($1) l left join read_parquet($2) r using (id)", [left, right])

    faults = {"troupe": [], "troupe_node_lost": ["kill"]}
    results = take_rounds(
        "join",
        lambda: {name: checked_join(args.folder, expected, *fault) for name, fault in faults.items()},
        args,
    )
    print("Every join gave DuckDB's rows.")
    peak = max(figures["peak_pss_mib"] for one in results.rounds for figures in one.values())
    if peak > MOST_MIB:
        sys.exit(f"a join took {peak:.0f} MiB; the target is {MOST_MIB}")


if __name__ == "__main__":
    main()
