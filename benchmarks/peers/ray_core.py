"""Ray's figures for the workloads of `troupe-bench core`, as one JSON object on standard output."""

import json
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np
import psutil
import ray

SECONDS = 1.5
ROUNDS = 3


def rate(work: Callable[[], object], units: float = 1) -> float:
    """Median units per second of `work` over ROUNDS timed rounds, after one warm-up round."""
    rates = []
    for _ in range(ROUNDS + 1):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SECONDS:
            work()
            calls += 1
        rates.append(calls * units / elapsed)
    return statistics.median(rates[1:])


@ray.remote
def increment(value: int) -> int:
    return value + 1


@ray.remote
def first_byte(array: Sequence[int]) -> int:
    return int(array[0])


class Counter:
    def __init__(self) -> None:
        self.total = 0

    def add(self, amount: int) -> int:
        self.total += amount
        return self.total


CounterActor = ray.remote(num_cpus=0)(Counter)


def chain(length: int) -> None:
    value = 0
    for _ in range(length):
        value = increment.remote(value)
    assert ray.get(value) == length


def create_actors(count: int) -> None:
    actors = [CounterActor.remote() for _ in range(count)]
    assert ray.get([actor.add.remote(1) for actor in actors]) == [1] * count


def cluster_pss_mib() -> float:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return float(sum(process.memory_full_info().pss for process in processes)) / 2**20


def main() -> None:
    start = time.perf_counter()
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=2 * 2**30, log_to_driver=False)
    assert ray.get(increment.remote(0)) == 1
    figures = {"startup_s": time.perf_counter() - start}
    time.sleep(2)
    figures["idle_pss_mib"] = cluster_pss_mib()

    counter = CounterActor.remote()
    large = np.ones(64 * 2**20, dtype=np.uint8)
    figures["tasks_sync_per_s"] = rate(lambda: ray.get(increment.remote(0)))
    figures["tasks_async_per_s"] = rate(lambda: ray.get([increment.remote(i) for i in range(1000)]), 1000)
    figures["tasks_chained_per_s"] = rate(lambda: chain(200), 200)
    figures["actor_calls_sync_per_s"] = rate(lambda: ray.get(counter.add.remote(1)))
    figures["actor_calls_async_per_s"] = rate(
        lambda: ray.get([counter.add.remote(1) for _ in range(1000)]), 1000
    )
    figures["actors_created_per_s"] = rate(lambda: create_actors(4), 4)
    figures["put_get_small_per_s"] = rate(lambda: ray.get(ray.put(0)))
    figures["put_pass_64mib_gib_per_s"] = rate(lambda: ray.get(first_byte.remote(ray.put(large))), 1 / 16)
    target = np.empty_like(large)
    figures["memcpy_64mib_gib_per_s"] = rate(lambda: np.copyto(target, large), 1 / 16)
    ray.shutdown()
    print(json.dumps({"peer": f"ray {ray.__version__}", **{k: round(v, 3) for k, v in figures.items()}}))


if __name__ == "__main__":
    main()
