"""How soon a head is ready and a trivial job is finished, on Troupe and on Ray in turn.

    job_latency.py TROUPE [--jobs N] [--without-ray] [--rounds N] [--save FILE]

Run it as root, with a Python that has ray[default]. Both heads get the same requests from the same client:
submit `true`, then ask for its status every 5 ms until it is final. Figures are in seconds. Within a round,
all are medians but Ray's one start, and a first job is left out.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

from rounds import HERE, ISOLATED, OWN_PROCESSES, Figures, Round, argument_parser, figures_of, take_rounds

URL = "http://127.0.0.1:8265"
TOKEN = "benchmark"
HEAD_STARTS = 5
HEAD_PATIENCE_S = 300
AGENT_PATIENCE_S = 30


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


def ask(route: str, body: bytes | None = None) -> dict[str, str]:
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(URL + route, body, headers)) as response:
        return dict(json.load(response))


def trivial_job() -> None:
    job = ask("/api/jobs/", b'{"entrypoint": "true"}')["submission_id"]
    while (status := ask(f"/api/jobs/{job}")["status"]) in ("PENDING", "RUNNING"):
        time.sleep(0.005)
    if status != "SUCCEEDED":
        raise SystemExit(f"the job ended as {status}")


def median_after_first(work: Callable[[], object], count: int) -> float:
    work()
    return statistics.median(seconds_for(work) for _ in range(count))


def measure_troupe(troupe: Path, jobs: int) -> Figures:
    ready, figures = [], {}
    for attempt in range(HEAD_STARTS):
        with tempfile.TemporaryDirectory() as home:
            os.environ.update(TROUPE_HOME=home, TROUPE_TOKEN=TOKEN)
            ready.append(seconds_for(lambda: run(troupe, "start", "--head")))
            try:
                if attempt == 0:
                    figures["job_s"] = median_after_first(trivial_job, jobs)
                    figures["job_by_command_s"] = median_after_first(
                        lambda: run(troupe, "job", "submit", "--", "true"), jobs
                    )
            finally:
                run(troupe, "stop")
    return {"head_ready_s": statistics.median(ready), **figures}


def await_first_job() -> None:
    """Ray refuses jobs until its agent has started too."""
    deadline = time.monotonic() + AGENT_PATIENCE_S
    while True:
        try:
            return trivial_job()
        except urllib.error.HTTPError as error:
            if time.monotonic() > deadline:
                raise SystemExit(f"Ray takes no job: {error.read().decode()}") from error
            time.sleep(0.5)


def measure_ray(jobs: int) -> Figures:
    """Ray's head counts as ready when its jobs API first answers."""
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=TOKEN)
    start = time.perf_counter()
    command = [sys.executable, "-c", "import ray, time; ray.init(include_dashboard=True); time.sleep(1e6)"]
    with subprocess.Popen(command, stdout=sys.stderr) as head:
        try:
            while head.poll() is None and time.perf_counter() - start < HEAD_PATIENCE_S:
                try:
                    ask("/api/version")
                except OSError:
                    time.sleep(0.02)
                    continue
                ready = time.perf_counter() - start
                await_first_job()
                return {"head_ready_s": ready, "job_s": median_after_first(trivial_job, jobs)}
        finally:
            head.terminate()
    raise SystemExit("Ray's head did not start; it needs ray[default]")


def measure_isolated_ray(jobs: int) -> Figures:
    """The namespace ends Ray's processes, so that none slows the next round."""
    program = f"import json, job_latency; print(json.dumps(job_latency.measure_ray({jobs})))"
    return figures_of("env", f"--chdir={HERE}", ISOLATED, *OWN_PROCESSES, sys.executable, "-c", program)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("troupe", type=Path)
    parser.add_argument("--jobs", type=int, default=9)
    parser.add_argument("--without-ray", action="store_true")
    args = parser.parse_args()
    os.environ.pop("TROUPE_ADDRESS", None)

    def one_round() -> Round:
        ours = {"troupe": measure_troupe(args.troupe.resolve(), args.jobs)}
        return ours if args.without_ray else {**ours, "ray": measure_isolated_ray(args.jobs)}

    results = take_rounds("jobs", one_round, args)
    if not args.without_ray:
        results.report_ratio("head_ready_s")
        results.report_ratio("job_s")


if __name__ == "__main__":
    main()
