"""Runs an earlier release and this checkout together. scripts/check-compatibility builds both in FOLDER.

two_releases_test.py FOLDER [UNITTEST OPTION...]
"""

import json
import math
import re
import shutil
import sys
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

from release import Head, Release, json_lines

TINY_RUN = """\
model = { layers = 1, heads = 2, width = 8, context = 48, vocabulary = 256 }
optimizer = { learning_rate = 0.02 }
run = { steps = 6, batch = 4, workers = 2, checkpoint_every = 3, output = "out" }
"""


def examples_of(release: Release) -> Iterator[tuple[list[str], str]]:
    """The command line of each example program, and a pattern for what it must print."""
    listing = release.run(
        shutil.which("ctest") or "ctest", "--test-dir", release.programs, "--show-only=json-v1"
    )
    for test in json.loads(listing)["tests"]:
        for setting in test["properties"]:
            if setting["name"] == "PASS_REGULAR_EXPRESSION":
                yield test["command"], setting["value"][0]


class TwoReleasesTest(unittest.TestCase):
    def setUp(self) -> None:
        self.builds = Path(sys.argv[1]).absolute()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="troupe-released-")))
        self.old, self.new = (
            Release(
                build / "installed/bin/troupe", build / "programs", self.folder, {"TMPDIR": str(self.folder)}
            )
            for build in (self.builds / "old", self.builds / "new")
        )

    def check_examples_join(self, release: Release, head: Head) -> None:
        examples = list(examples_of(release))
        self.assertGreaterEqual(len(examples), 6)
        for command, expected in examples:
            with self.subTest(Path(command[0]).name):
                self.assertRegex(release.joined_to(head).run(*command), expected)

    def test_old_programs_run_as_jobs_on_a_new_head(self) -> None:
        examples = list(examples_of(self.old))
        self.assertGreaterEqual(len(examples), 6)
        with self.new.head():
            for command, expected in examples:
                with self.subTest(Path(command[0]).name):
                    self.assertRegex(self.new.troupe("job", "submit", "--", *command), expected)

    def test_old_programs_join_a_new_head(self) -> None:
        with self.new.head() as head:
            self.check_examples_join(self.old, head)
            # A program of the other release finds the actor, so the old one did not embed a cluster.
            self.old.joined_to(head).program("ledger", "open", "Ada", "40")
            joined = self.new.joined_to(head)
            self.assertEqual(joined.program("ledger", "add", "2"), "Ada 42 none")

    def test_new_programs_join_an_old_head(self) -> None:
        with self.old.head() as head:
            self.check_examples_join(self.new, head)

    def test_the_old_command_drives_a_new_head(self) -> None:
        (self.folder / "upload").mkdir()
        (self.folder / "upload/note").write_text("uploaded\n")
        with self.new.head():
            output = self.old.troupe(
                "job", "submit", "--id", "reads", "--working-dir", "upload", "--", "cat", "note"
            )
            self.assertEqual(output, "uploaded\n")
            self.assertRegex(self.old.troupe("job", "list"), r"reads +SUCCEEDED")
            self.assertIn("alive", self.old.troupe("status"))

    def test_a_node_of_either_release_works_for_a_head_of_the_other(self) -> None:
        for name, first, second in (("old node", self.new, self.old), ("new node", self.old, self.new)):
            with self.subTest(name), first.head(cpus="0") as head, second.node(head, "--label", "a=b"):
                # The head's own node has no CPUs, so the tasks run on the other.
                for release in (self.old, self.new):
                    program = release.programs / "examples/queens"
                    self.assertEqual(
                        first.troupe("job", "submit", "--label", "a=b", "--", program), "2680 solutions\n"
                    )
            shutil.rmtree(self.folder / "state")

    def test_a_head_is_upgraded_and_then_downgraded_with_its_jobs_actors_and_nodes(self) -> None:
        with self.old.head() as head:
            port = head.address.rpartition(":")[2]
            self.enterContext(self.old.node(head, "--label", "a=b"))
            self.old.troupe("job", "submit", "--id", "first", "--", "echo", "first")
            self.old.joined_to(head).with_variables(LEDGER_CURRENCY="EUR").program(
                "ledger", "open", "Ada", "40"
            )
            token = head.token_file.read_text()

        names = ["first"]
        for name, release in (("upgraded", self.new), ("downgraded", self.old)):
            with release.head(port) as head:
                self.assertEqual(head.token_file.read_text(), token)
                # Only the old node has this label, and it joins again by itself.
                release.troupe("job", "submit", "--id", name, "--label", "a=b", "--", "echo", name)
                names.append(name)
                jobs = [(job["submission_id"], job["status"]) for job in release.listing("job", "list")]
                self.assertEqual(jobs, [(each, "SUCCEEDED") for each in names])
                for each in names:
                    self.assertEqual(release.troupe("job", "logs", each), each + "\n")
                self.assertEqual(self.old.joined_to(head).program("ledger", "add", "2"), "Ada 42 EUR")
                self.assertEqual(self.new.joined_to(head).program("ledger", "add", "3"), "Ada 45 EUR")

    def test_the_old_head_starts_once_the_jobs_with_new_options_are_deleted(self) -> None:
        with self.new.head():
            self.new.troupe("job", "submit", "--id", "plain", "--", "true")
            self.new.troupe(
                "job", "submit", "--id", "urgent", "--priority", "3", "--retries", "1", "--", "true"
            )
            self.new.troupe("job", "delete", "urgent")
        with self.old.head():
            self.assertEqual([job["submission_id"] for job in self.old.listing("job", "list")], ["plain"])

    def check_resumes(self, release: Release, output: Path, *command: str) -> None:
        """Takes a finished run back to step 3, and expects `command` to give the last three steps again."""
        unbroken = json_lines(output / "metrics.jsonl")
        self.assertEqual(len(unbroken), 6)
        shutil.rmtree(output / "checkpoints/step-6")
        shutil.rmtree(output / "model")
        release.troupe(*command, "--resume")
        resumed = json_lines(output / "metrics.jsonl")
        self.assertEqual(resumed[:3], unbroken[:3])
        for line, expected in zip(resumed[3:], unbroken[3:], strict=True):
            self.assertNotEqual(line["step_s"], expected["step_s"], "the step was not run again")
            losses = [key for key in expected if key.endswith("loss")]
            self.assertTrue(losses)
            for key in losses:
                self.assertAlmostEqual(line[key], expected[key], delta=1e-3, msg=key)

    def test_either_release_resumes_a_run_of_the_other(self) -> None:
        lines = "".join(f"line {row * row}\n" for row in range(200))
        (self.folder / "text.txt").write_text(lines)
        (self.folder / "table.csv").write_text("text\n" + lines)
        chats = ({"prompt": f"{row}?", "completion": str(row**3)} for row in range(60))
        (self.folder / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chats))
        for data in ('"text.txt"', '"table.csv"', '"chats.jsonl", chat_format = "plain"'):
            (self.folder / "run.toml").write_text(f"{TINY_RUN}data = {{ train = {data} }}\n")
            for name, first, second in (("upgrade", self.old, self.new), ("downgrade", self.new, self.old)):
                with self.subTest(name, data=data):
                    shutil.rmtree(self.folder / "out", ignore_errors=True)
                    first.troupe("train", "run.toml")
                    self.check_resumes(second, self.folder / "out", "train", "run.toml")

    def test_each_step_of_an_old_rlhf_run_resumes(self) -> None:
        pairs = (
            {"prompt": f"{row}?", "chosen": "y" * (1 + row % 4), "rejected": "n" * (1 + row % 3)}
            for row in range(90)
        )
        (self.folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in pairs))
        settings = 'data = { train = "pairs.jsonl" }\nppo = { max_answer_tokens = 4 }\n'
        (self.folder / "rlhf.toml").write_text(TINY_RUN + settings)
        self.old.troupe("rlhf", "rlhf.toml")
        # From the last step to the first, since a step refuses to resume once an earlier one's model changes.
        for step in ("3-ppo", "2-reward", "1-sft"):
            with self.subTest(step):
                self.check_resumes(
                    self.new, self.folder / "out" / step, "rlhf", "rlhf.toml", "--step", step[0]
                )

    def test_a_loop_of_ones_own_resumes_within_its_shuffled_epoch(self) -> None:
        points = [(2 * math.sin(at), 2 * math.cos(1.7 * at)) for at in range(40 * 192)]  # 40 steps an epoch.
        rows = "".join(f"{x:.5f},{y:.5f},{int(x * x + y * y < 4)}\n" for x, y in points)
        (self.folder / "points.csv").write_text("x,y,label\n" + rows)

        def train(release: Release) -> tuple[list[str], object]:
            program = release.programs / "examples/train_classifier"
            result = release.attempt(program, "points.csv", "points.csv", "checkpoints")
            self.assertRegex(result.stdout, r"Held-out accuracy: (9\d|100)%", result.stderr)
            manifest = json.loads((self.folder / "checkpoints/step-100/manifest.json").read_text())
            return re.findall(r"Step (\d+)", result.stderr), manifest["positions"]

        steps, positions = train(self.old)
        self.assertEqual(steps, ["50", "100"])
        shutil.rmtree(self.folder / "checkpoints/step-100")
        self.assertEqual(train(self.new), (["100"], positions))

    def test_an_old_program_accepts_the_new_cuda_module(self) -> None:
        modules = list(self.builds.glob("new/installed/lib*/troupe/libtroupe_cuda_module.so"))
        if not modules:
            self.skipTest("this build has no CUDA module")
        doctor = self.old.with_variables(TROUPE_CUDA_MODULE=str(modules[0]))
        report = json.loads(doctor.attempt(self.old.command, "doctor", "--json").stdout)
        self.assertIn("CUDA runtime", [library["name"] for library in report["libraries"]], report)


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
