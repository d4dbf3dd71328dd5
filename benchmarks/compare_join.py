"""Joins two tables of 2 GiB within a budget of 256 MiB, and checks the rows against DuckDB's.

compare_join.py FOLDER     makes the tables in FOLDER if they are missing

It runs `troupe-bench data-join` twice, the second time killing a node halfway. A tenth of the left rows share
one key. Run it with a Python that has duckdb. It exits with 1 if rows differ, or if memory passes 1 GiB.
"""

import shutil
import sys
from pathlib import Path

import duckdb
from compare_core import HERE, figures_of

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


def main(folder: Path) -> int:
    left, right, joined = folder / "left", folder / "right", folder / "joined"
    folder.mkdir(parents=True, exist_ok=True)
    make_table(left, f"if(i % 10 = 0, 7, hash(i) % {ROWS * 5 // 4})", "left")
    make_table(right, f"i * 7919 % {ROWS}", "right")
    expected = digest("read_parquet($1) l left join read_parquet($2) r using (id)", [left, right])
    failed = False
    for fault in ([], ["kill"]):
        shutil.rmtree(joined, ignore_errors=True)
        figures = figures_of(HERE.parent / "build/release/bin/troupe-bench", "data-join", folder, *fault)
        same = digest("read_parquet($1)", [joined]) == expected
        print(
            f"{'with a node killed' if fault else 'undisturbed':20}{figures['seconds']:6.1f} s"
            f"{figures['peak_pss_mib']:7.0f} MiB   {'the same rows' if same else 'OTHER ROWS'}"
        )
        failed = failed or not same or figures["peak_pss_mib"] > MOST_MIB
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 and not sys.argv[1].startswith("-") else __doc__)
