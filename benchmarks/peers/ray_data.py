"""Ray Data's figures for the dataset workloads of `troupe-bench data`, as one JSON object.

ray_data.py FOLDER     makes the input files in FOLDER if they are missing, then measures
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import ray

FILES = 16
ROWS_PER_FILE = 500_000
ROWS = FILES * ROWS_PER_FILE


def make_input(folder: Path) -> None:
    random = np.random.default_rng(1)
    for name in ("parquet", "csv"):
        (folder / name).mkdir(parents=True)
    for index in range(FILES):
        table = pa.table(
            {
                "id": np.arange(ROWS_PER_FILE) + index * ROWS_PER_FILE,
                "key": random.integers(1000, size=ROWS_PER_FILE),
                "value": random.random(ROWS_PER_FILE),
                "label": pa.array(random.integers(10**9, size=ROWS_PER_FILE)).cast(pa.string()),
            }
        )
        table = table.set_column(3, "label", pc.binary_join_element_wise("item", table["label"], "-"))
        pyarrow.parquet.write_table(table, folder / f"parquet/{index:02}.parquet")
        pyarrow.csv.write_csv(table, folder / f"csv/{index:02}.csv")


def rows_per_second(work: Callable[[], int]) -> int:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        assert work() == ROWS
        seconds.append(time.perf_counter() - start)
    return round(ROWS / statistics.median(seconds))


def double(batch: pa.Table) -> pa.Table:
    return batch.set_column(2, "value", pc.multiply(batch["value"], 2.0))


def drain(dataset: ray.data.Dataset | ray.data.DataIterator) -> int:
    return sum(batch.num_rows for batch in dataset.iter_batches(batch_size=1024, batch_format="pyarrow"))


drain_remotely = ray.remote(num_cpus=0)(drain)


def ingest(dataset: ray.data.Dataset) -> int:
    shards = dataset.map_batches(double, batch_format="pyarrow").streaming_split(2, equal=True)
    return sum(ray.get([drain_remotely.remote(shard) for shard in shards]))


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    if not (folder / "parquet").exists():
        make_input(folder)
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=4 * 2**30, log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    parquet, csv = str(folder / "parquet"), str(folder / "csv")
    figures = {
        "parquet_ingest_rows_per_s": rows_per_second(lambda: ingest(ray.data.read_parquet(parquet))),
        "csv_ingest_rows_per_s": rows_per_second(lambda: ingest(ray.data.read_csv(csv))),
        "shuffle_rows_per_s": rows_per_second(
            lambda: drain(ray.data.read_parquet(parquet).random_shuffle(seed=1))
        ),
    }
    ray.shutdown()
    files = sorted((folder / "parquet").iterdir())
    figures["parquet_decode_only_rows_per_s"] = rows_per_second(
        lambda: pyarrow.parquet.read_table(files).num_rows
    )
    print(json.dumps({"peer": f"ray {ray.__version__}", **figures}))


if __name__ == "__main__":
    main()
