"""Opens the files that an earlier release wrote, and expects what that release said about them.

    samples_test.py TROUPE PROGRAMS SAMPLES [UNITTEST OPTION...]

PROGRAMS holds `ledger` and `positions`, built from this checkout. write_samples.py makes SAMPLES.
"""

import hashlib
import json
import shutil
import sqlite3
import struct
import sys
import tempfile
import unittest
from contextlib import closing
from pathlib import Path

from release import ORDERS, Release, json_lines


def tensors_in(file: Path) -> dict[str, tuple[str, list[int], bytes]]:
    content = file.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: (entry["dtype"], entry["shape"], content[start:][slice(*entry["data_offsets"])])
        for name, entry in json.loads(content[8:start]).items()
        if name != "__metadata__"
    }


def packed_file(sha256: str, size: int) -> bytes:
    """A file's hash and size, as msgpack has them in actors.db. The size is from 64 KiB to 4 GiB."""
    return sha256.encode() + struct.pack(">BI", 0xCE, size)


class SamplesTest(unittest.TestCase):
    def setUp(self) -> None:
        command, programs, samples = (Path(argument).absolute() for argument in sys.argv[1:4])
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="troupe-released-")))
        shutil.copytree(samples, self.folder, dirs_exist_ok=True)
        self.state = self.folder / "state/head"
        self.state.parent.mkdir()
        (self.folder / "head").rename(self.state)
        self.release = Release(command, programs, self.folder, {"TMPDIR": str(self.folder)})
        self.answers = json.loads((self.folder / "head.json").read_text())

    def replace_ledger_executable(self) -> None:
        """The samples lack the actor's executable, so this build's takes its place in the record."""
        ledger = self.release.programs / "ledger"
        content = ledger.read_bytes()
        sha256 = hashlib.sha256(content).hexdigest()
        (self.state / "bundles").mkdir()
        shutil.copy(ledger, self.state / "bundles" / sha256)
        stored = packed_file(self.answers["ledger"]["sha256"], self.answers["ledger"]["bytes"])
        with closing(sqlite3.connect(self.state / "actors.db")) as database, database:
            [(record,)] = database.execute("SELECT record FROM actors WHERE name = ?", (b"ledger",))
            self.assertIn(stored, record)
            database.execute(
                "UPDATE actors SET record = ?", (record.replace(stored, packed_file(sha256, len(content))),)
            )

    def test_jobs_keep_their_records_logs_and_metrics(self) -> None:
        with self.release.head() as head:
            jobs = self.release.listing("job", "list")
            self.assertEqual([job["status"] for job in jobs], ["SUCCEEDED", "FAILED", "SUCCEEDED", "STOPPED"])
            for job, earlier in zip(jobs, self.answers["jobs"], strict=True):
                self.assertEqual({key: job[key] for key in earlier}, earlier)
                name = job["submission_id"]
                self.assertEqual(self.release.troupe("job", "logs", name), self.answers["logs"][name])
            self.assertEqual(head.get("/api/jobs/trains/metrics"), self.answers["metrics"])

    def test_a_new_job_follows_the_earlier_ones(self) -> None:
        with self.release.head():
            self.assertEqual(
                self.release.troupe("job", "submit", "--id", "new", "--", "echo", "new"), "new\n"
            )
            names = [job["submission_id"] for job in self.release.listing("job", "list")]
            self.assertEqual(names, [*self.answers["logs"], "new"])
            self.assertEqual(self.release.troupe("job", "logs", "greets"), "Hello, Zoë\n")

    def test_a_detached_actor_comes_back_with_its_arguments_and_variables(self) -> None:
        self.replace_ledger_executable()
        with self.release.head() as head:
            joined = self.release.joined_to(head)
            self.assertEqual(joined.program("ledger", "add", "2"), "Ada 42 EUR")

    def test_a_position_resumes_with_the_same_rows_in_the_same_order(self) -> None:
        positions = json.loads((self.folder / "positions.json").read_text())
        for order in ORDERS:
            with self.subTest(order):
                rest = self.release.program("positions", order, "rows", positions[order]["position"])
                self.assertEqual(rest, positions[order]["rest"])
                self.assertEqual(len(set(rest.split())), 120 - 7 * 7)

    def test_a_checkpoint_resumes_to_the_same_losses_and_keeps_the_metrics_before_it(self) -> None:
        earlier = json_lines(self.folder / "run/out/metrics.jsonl")
        self.release.troupe("checkpoint", "verify", "run/out/checkpoints/step-3")
        self.release.troupe("train", "run/run.toml", "--resume")
        resumed = json_lines(self.folder / "run/out/metrics.jsonl")
        self.assertEqual(resumed[:3], earlier[:3])
        self.assertEqual([line["step"] for line in resumed], [1, 2, 3, 4, 5, 6])
        for line, expected in zip(resumed[3:], earlier[3:], strict=True):
            self.assertLessEqual(expected.keys(), line.keys())
            self.assertNotEqual(line["step_s"], expected["step_s"], "the step was not run again")
            for key in ("loss", "grad_norm", "learning_rate"):
                self.assertAlmostEqual(line[key] / expected[key], 1, delta=1e-4, msg=key)

    def test_a_checkpoint_exports_the_same_weights(self) -> None:
        self.release.troupe("checkpoint", "export", "run/out/checkpoints/step-3", "again")
        expected = tensors_in(self.folder / "exported/model.safetensors")
        self.assertIn("model.embed_tokens.weight", expected)
        self.assertEqual(tensors_in(self.folder / "again/model.safetensors"), expected)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[4:]])
