"""Prints oneDNN's best rate of fp32 matrix arithmetic on all of this machine's cores, in GFLOP/s.

Each core multiplies matrices of its own, so none waits for another. It needs only oneDNN's library.
"""

import ctypes
import ctypes.util
import os
import sys
import time
from array import array
from concurrent.futures import ThreadPoolExecutor

SIDE = 1536
REPEATS = 12


def best_rate(library: ctypes.CDLL) -> float:
    matrices = [array("f", [0.5]) * (SIDE * SIDE) for _ in range(3)]
    a, b, c = (ctypes.c_void_p(matrix.buffer_info()[0]) for matrix in matrices)
    plain, side = ctypes.c_char(b"N"), ctypes.c_int64(SIDE)
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        if library.dnnl_sgemm(plain, plain, side, side, side, one, a, side, b, side, zero, c, side) != 0:
            sys.exit("oneDNN refused the product")
        seconds.append(time.perf_counter() - start)
    return 2 * SIDE**3 / min(seconds) / 1e9


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    library = ctypes.CDLL(ctypes.util.find_library("dnnl") or sys.exit("oneDNN is missing; run scripts/deps"))
    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(cores) as pool:
        print(sum(pool.map(best_rate, [library] * cores)))


if __name__ == "__main__":
    main()
