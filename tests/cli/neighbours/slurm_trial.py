"""`troupe slurm` and the autoscaler, on a Slurm of their own with two nodes that are both this machine."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from scaling import live_nodes, status_shows, try_burst
from trial import check, eventually, running_head, service, troupe

SLURM_CONF = """
ClusterName=trial
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
GresTypes=gpu
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port=7001 CPUs=4 RealMemory=4096 Gres=gpu:2
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port=7002 CPUs=4 RealMemory=4096 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""

AUTOSCALER = """
provider = "slurm"
idle_timeout = 3
node_types.cpu = { cpus = 1, memory = "512M", max = 3 }
node_types.gpu = { cpus = 1, gpus = 1, max = 1, sbatch_options = ["--partition=absent"] }
"""


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


@contextlib.contextmanager
def running_slurm(folder: Path) -> Iterator[None]:
    # Slurm's address look-ups fail where there is no address but 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    (folder / "slurm.conf").write_text(
        SLURM_CONF.format(folder=folder, host=socket.gethostname().split(".")[0])
    )
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")  # Made-up GPUs.
    (folder / "munge.key").write_bytes(os.urandom(64))
    (folder / "munge.key").chmod(0o600)
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with contextlib.ExitStack() as services:
        services.enter_context(
            service(folder, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        )
        eventually("munge is up", (folder / "munge.socket").exists)
        services.enter_context(service(folder, "slurmctld", "-D"))
        for node in ("one", "two"):
            services.enter_context(service(folder, "slurmd", "-D", "-N", node))
        eventually(
            "Slurm has two idle nodes",
            lambda: output_of("sinfo", "--noheader", "--format=%D %t") == "2 idle\n",
        )
        yield


def batch(folder: Path, nodes: int, *arguments: str, asks: Sequence[str] = ()) -> tuple[int, str]:
    """Returns the batch job's exit status and standard output."""
    script = shlex.join([sys.argv[1], "slurm", "--advertise", "127.0.0.1", *arguments])
    command = [
        "sbatch",
        "--quiet",
        "--wait",
        f"--nodes={nodes}",
        *asks,
        "--output=out",
        "--error=err",
        "--wrap",
        script,
    ]
    status = subprocess.run(command, cwd=folder, timeout=300).returncode
    print((folder / "err").read_text(), end="", file=sys.stderr)
    return status, (folder / "out").read_text()


def try_allocations(folder: Path) -> None:
    """Looks at what Slurm has given the process that runs the second node."""
    node = "$(pgrep --oldest --full '^[^ ]*troupe-cluster slurm-node')"
    report = f"grep -zE '^(CUDA_VISIBLE_DEVICES|SLURM_CPUS_ON_NODE)=' /proc/{node}/environ | sort -z"
    for asks, gpus, cpus in (
        ("--exclusive --gpus=4", "0,1", 4),
        ("--ntasks-per-node=2 --gpus-per-task=1 --cpus-per-task=2", "0,1", 4),
        ("--gpus-per-node=2 --cpus-per-gpu=2", "0,1", 4),
        ("--gres=gpu:2 --ntasks-per-node=2 --cpus-per-task=2", "0,1", 4),
        ("--gpus=4 --ntasks-per-gpu=2", "0,1", 4),
        ("--gpus=3 --ntasks=4", "0", 1),
    ):
        found = batch(folder, 2, "--", "sh", "-c", report, asks=asks.split())
        expected = f"CUDA_VISIBLE_DEVICES={gpus}\0SLURM_CPUS_ON_NODE={cpus}\0"
        check(f"with {asks}, a node has all its GPUs and CPUs", found == (0, expected))


def try_autoscaler(folder: Path) -> None:
    def batch_jobs() -> int:
        return len(output_of("squeue", "--noheader").splitlines())

    (folder / "scale.toml").write_text(AUTOSCALER)
    with running_head("--cpus", "1", "--autoscale", str(folder / "scale.toml")):
        try_burst(folder, str(folder), batch_jobs)
        troupe("job", "submit", "--no-wait", "--gpus", "1", "--", "true")
        status_shows("Slurm's refusal is in the status", "Invalid partition name specified")
        troupe("job", "submit", "--no-wait", "--label", "troupe.node_type=cpu", "--", "sleep", "600")
        eventually("a job gets the type of node that it asks for", lambda: len(live_nodes()) == 2)
    eventually("stopping the head ends its batch jobs", lambda: batch_jobs() == 0)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, running_slurm(folder := Path(name)):
        (folder / "tmp").mkdir()
        os.environ["TMPDIR"] = str(folder / "tmp")
        status, output = batch(folder, 2, "--", "troupe", "list", "nodes", "--json")
        check("the batch job succeeds", status == 0)
        nodes = json.loads(output)
        check("both nodes have joined", [node["state"] for node in nodes] == ["alive", "alive"])
        check(
            "each offers the CPU that Slurm gave it", [node["capacity"]["cpus"] for node in nodes] == [1, 1]
        )
        check("no node is left running", not any(Path(f"/proc/{node['pid']}").exists() for node in nodes))

        program = str(Path(sys.argv[1]).parents[1] / "examples/first_program")
        check("an actor program runs", batch(folder, 2, "--", program) == (0, "9\n"))
        failed = batch(folder, 1, "--", "sh", "-c", "pwd; exit 3")
        check(
            "a job runs in the batch job's folder, and its failure is passed on", failed == (1, f"{folder}\n")
        )
        try_allocations(folder)
        check("no file is left", not any((folder / "tmp").iterdir()))
        try_autoscaler(folder)


if __name__ == "__main__":
    main()
