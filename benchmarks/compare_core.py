"""Runs `troupe-bench core` and the same workloads on Ray, through Python and through C++, in turn.

    compare_core.py [--rounds N] [--save FILE]

Run it as root, with a Python that has ray[cpp], numpy and psutil. A ratio is to the faster Ray of the same
round. It exits with 1 if a target is missed.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rounds import (
    HERE,
    ISOLATED,
    OWN_PROCESSES,
    TROUPE_BENCH,
    Round,
    argument_parser,
    figures_of,
    take_rounds,
)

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


def build_ray_program(folder: Path) -> tuple[Path, Path]:
    """Returns the driver, and the same code as the library that Ray's workers load."""
    package = importlib.util.find_spec("ray")
    api = Path(package.origin).parent / "cpp" if package and package.origin else None
    if not api or not (api / "lib/libray_api.so").exists():
        sys.exit("Ray's C++ API is missing; install benchmarks/peers/requirements.txt")
    source, code = HERE / "peers/ray_core.cpp", folder / "ray_core.o"
    driver, library = folder / "ray_core", folder / "libray_core.so"
    flags = ["-std=c++17", "-O2", "-fPIC", "-D_GLIBCXX_USE_CXX11_ABI=0", f"-isystem{api}/include"]
    link = [code, f"-L{api}/lib", "-lray_api", f"-Wl,-rpath,{api}/lib", "-pthread"]
    subprocess.run(["g++", *flags, "-c", source, "-o", code], check=True)
    subprocess.run(["g++", *map(str, link), "-o", driver], check=True)
    subprocess.run(["g++", "-shared", *map(str, link), "-o", library], check=True)
    return driver, library


def one_round(ray_program: tuple[Path, Path]) -> Round:
    # The C++ API runs `ray start` from the path, and ends with `ray stop`, which ends every Ray that it sees.
    settings = [f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}", "RAY_AUTH_MODE=disabled"]
    return {
        "troupe": figures_of(TROUPE_BENCH, "core"),
        "ray": figures_of(ISOLATED, sys.executable, HERE / "peers/ray_core.py"),
        "ray_cpp": figures_of("env", *settings, ISOLATED, *OWN_PROCESSES, *ray_program),
    }


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ray_program = build_ray_program(Path(folder))
        results = take_rounds("core", lambda: one_round(ray_program), args)

    for key, least in TARGETS.items():
        results.report_ratio(key, least)
    results.report_ratio("put_pass_64mib_gib_per_s")
    ours = [one["troupe"] for one in results.rounds]
    shares = [each["put_pass_64mib_gib_per_s"] / each["memcpy_64mib_gib_per_s"] for each in ours]
    results.report("put_pass_64mib_gib_per_s: troupe against memcpy", shares, least=0.8)
    for calls in ("tcp_tasks", "tcp_actor_calls"):
        for key, target in ((f"{calls}_sync_to_ping_pong", 0.6), (f"{calls}_async_per_s", 300_000)):
            results.report(key, [each[key] for each in ours], least=target)
    results.exit()


if __name__ == "__main__":
    main()
