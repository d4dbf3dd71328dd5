"""Has a release write one of each file that it keeps, and records what it says about them.

    write_samples.py TROUPE PROGRAMS FOLDER

PROGRAMS holds `ledger` and `positions`, built against that release. samples_test.py reads the new FOLDER.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from release import ORDERS, Release, wait_until

LLAMA_CONFIG = """\
model = { architecture = "llama", layers = 1, heads = 2, kv_heads = 1, width = 4, inner_width = 4, \
context = 4, vocabulary = 8 }
data = { train = "tokens.bin" }
optimizer = { learning_rate = 0.05 }
run = { steps = 6, batch = 3, workers = 2, zero_stage = 3, checkpoint_every = 3, output = "out" }
"""


def write_json(file: Path, value: object) -> None:
    file.write_text(json.dumps(value, indent=1) + "\n")


def write_positions(release: Release, samples: Path) -> None:
    """The files differ in size and format, since their blocks decide the order of a shuffle."""
    rows = samples / "rows"
    rows.mkdir()
    (rows / "a.csv").write_text("id\n" + "".join(f"{row}\n" for row in range(40)))
    (rows / "b.jsonl").write_text("".join(f'{{"id": {row}}}\n' for row in range(40, 65)))
    (release.folder / "c.csv").write_text("id\n" + "".join(f"{row}\n" for row in range(65, 120)))
    release.troupe("data", "convert", "c.csv", rows / "c.parquet")
    positions = {}
    for order in ORDERS:
        position = release.program("positions", order, str(rows))
        rest = release.program("positions", order, str(rows), position)
        positions[order] = {"position": position, "rest": rest}
    write_json(samples / "positions.json", positions)


def write_run(release: Release, samples: Path) -> None:
    """A Llama's checkpoint of step 3, with metrics that go on to step 6."""
    run = release.folder / "run"
    run.mkdir()
    (run / "run.toml").write_text(LLAMA_CONFIG)
    (run / "tokens.bin").write_bytes(bytes(byte for at in range(101) for byte in (at * at // 3 % 8, 0)))
    release.troupe("train", run / "run.toml")
    release.troupe("checkpoint", "export", run / "out/checkpoints/step-3", "exported")
    shutil.copytree(
        run, samples / "run", ignore=shutil.ignore_patterns("step-6", "model", "events.*", "*lock")
    )
    shutil.copytree(release.folder / "exported", samples / "exported")


def write_state(release: Release, samples: Path) -> None:
    """A head's folder with jobs of each outcome, and a detached actor."""
    upload = release.folder / "upload"
    shutil.copytree(samples / "run", upload, ignore=shutil.ignore_patterns("out"))
    # The head records where the program was, so it runs from the temporary folder.
    ledger = Path(shutil.copy(release.programs / "ledger", release.folder))
    with release.head() as head:
        submit = ("job", "submit", "--id")
        release.troupe(*submit, "greets", "--env", "WHO=Zoë", "--", "sh", "-c", 'echo "Hello, $WHO"')
        release.attempt(
            release.command, *submit, "fails", "--", "sh", "-c", "echo out; echo error >&2; exit 3"
        )
        release.troupe(*submit, "trains", "--working-dir", upload, "--", "troupe", "train", "run.toml")
        release.troupe(*submit, "stopped", "--no-wait", "--", "sh", "-c", "echo started; exec sleep 600")
        wait_until("the job has started", lambda: release.troupe("job", "logs", "stopped"))
        release.troupe("job", "stop", "stopped")
        release.joined_to(head).with_variables(LEDGER_CURRENCY="EUR").run(ledger, "open", "Ada", "40")

        jobs = release.listing("job", "list")
        answers = {
            "jobs": jobs,
            "logs": {
                job["submission_id"]: release.troupe("job", "logs", job["submission_id"]) for job in jobs
            },
            "metrics": head.get("/api/jobs/trains/metrics"),
            "ledger": {
                "sha256": hashlib.sha256(ledger.read_bytes()).hexdigest(),
                "bytes": ledger.stat().st_size,
            },
        }
    write_json(samples / "head.json", answers)
    # Executables are too large to keep.
    left_out = shutil.ignore_patterns("bundles", "temporary", "log", "*lock", "addresses")
    shutil.copytree(release.folder / "state/head", samples / "head", ignore=left_out)


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    command, programs, samples = (Path(argument).absolute() for argument in sys.argv[1:])
    samples.mkdir(parents=True)
    with tempfile.TemporaryDirectory(prefix="troupe-sample-") as scratch:
        # Jobs leave their folders in TMPDIR.
        release = Release(command, programs, Path(scratch), {"TMPDIR": scratch})
        write_positions(release, samples)
        write_run(release, samples)
        write_state(release, samples)


if __name__ == "__main__":
    main()
