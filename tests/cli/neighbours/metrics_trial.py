"""Prometheus's promtool, on a head's /metrics."""

import subprocess
import urllib.request

from trial import URL, check, running_head, trouble_program, troupe


def main() -> None:
    with running_head() as head:
        troupe("job", "submit", "--", trouble_program(), "measure", 'a "b" \\ \n')
        troupe("job", "submit", "--", trouble_program(), "detach", "solver")
        request = urllib.request.Request(f"{URL}/metrics", headers={"Authorization": f"Bearer {head.token}"})
        with urllib.request.urlopen(request) as response:
            metrics = response.read()
    check("the jobs are counted", b'troupe_jobs{status="SUCCEEDED"} 2\n' in metrics)
    for name in (b"orders_total", b"troupe_call_latency_seconds_bucket", b"troupe_worker_cpu_seconds_total"):
        check(f"there is {name.decode()}", b"\n" + name + b"{" in metrics)
    check(
        "promtool has no complaint",
        subprocess.run(["promtool", "check", "metrics"], input=metrics).returncode == 0,
    )


if __name__ == "__main__":
    main()
