"""Prometheus's promtool, on a head's /metrics."""

import subprocess
import urllib.request

from trial import URL, check, running_head, troupe


def main() -> None:
    with running_head() as head:
        troupe("job", "submit", "--", "true")
        request = urllib.request.Request(f"{URL}/metrics", headers={"Authorization": f"Bearer {head.token}"})
        with urllib.request.urlopen(request) as response:
            metrics = response.read()
    check("the job is counted", b'troupe_jobs{status="SUCCEEDED"} 1\n' in metrics)
    check(
        "promtool has no complaint",
        subprocess.run(["promtool", "check", "metrics"], input=metrics).returncode == 0,
    )


if __name__ == "__main__":
    main()
