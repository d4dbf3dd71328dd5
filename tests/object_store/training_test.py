"""Training with its data, models, checkpoints and output in s3://, against the same runs on a disk."""

import json
import random
import struct
from collections.abc import Mapping

from fault_proxy import Kind
from s3_server import await_condition
from store_case import StoreCase, main

MODEL = """
[model]
architecture = "llama"
layers = 1
heads = 2
width = 16
context = 64
vocabulary = 256
"""
RUN = """
[optimizer]
learning_rate = 1e-2
[run]
device = "cpu"
steps = {steps}
batch = 4
"""
TEXT = " ".join(random.Random(1).choices(["one", "two", "three", "four", "five\n"], k=3000))
PAIRS = "".join(json.dumps({"prompt": f"{n}?", "chosen": "yes", "rejected": "no"}) + "\n" for n in range(20))


def settings(keys: Mapping[str, object]) -> list[str]:
    return [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]


def losses(metrics: str | bytes) -> list[tuple[int, float]]:
    return [(line["step"], line["loss"]) for line in map(json.loads, metrics.splitlines())]


class Training(StoreCase):
    def setUp(self) -> None:
        super().setUp()
        self.put("data/text.txt", TEXT)
        (self.folder / "text.txt").write_text(TEXT)

    def config(self, text: str, steps: int = 2) -> str:
        file = self.root / "run.toml"
        file.write_text(text + RUN.format(steps=steps))
        return str(file)

    def pretraining(self, output: str, keys: Mapping[str, object] | None = None, steps: int = 2) -> list[str]:
        data = f"{self.uri}/data" if output.startswith("s3://") else "text.txt"
        config = self.config(MODEL + '[data]\ntokenizer = "bytes"', steps)
        return ["train", config, *settings({"data.train": data, "run.output": output, **(keys or {})})]

    def files_in(self, folder: str) -> dict[str, bytes]:
        """The content of each file of a local folder or of a URI, by name."""
        if folder.startswith(self.uri):
            prefix = folder.removeprefix(self.uri + "/")
            files = {key: self.get(f"{prefix}/{key}") for key in self.keys(prefix)}
        else:
            files = {file.name: file.read_bytes() for file in (self.folder / folder).iterdir()}
        self.assertNotEqual(files, {})
        return files

    def assert_same_files(self, one: str, other: str) -> None:
        self.assertTrue(self.files_in(one) == self.files_in(other), f"{one} differs from {other}")

    def test_two_nodes_killed_before_a_manifest_resume_to_the_local_result(self) -> None:
        keys = {"run.workers": 2, "run.zero_stage": 3, "run.checkpoint_every": 2, "run.keep_checkpoints": 2}
        self.start_two_nodes()
        self.troupe(*self.pretraining("local", keys, steps=8))
        command = self.pretraining(f"{self.uri}/run", keys, steps=8)

        stall = self.proxy.inject(Kind.STALL, "^PUT .*/step-4/manifest.json")
        run = self.spawn("killed", *command, TROUPE_S3_TIMEOUT="600")
        await_condition("the manifest of step 4", lambda: stall.fired or run.poll() is not None)
        self.assertIsNone(run.poll(), (self.root / "killed.log").read_text())
        run.kill()
        self.assertIn("2 nodes", (self.root / "killed.log").read_text())
        self.assertEqual(self.keys("run/checkpoints/step-4"), ["shard-0.safetensors", "shard-1.safetensors"])
        self.assertIn("already holds a run", self.refusal(*command))

        self.proxy.clear()
        faults = [
            self.proxy.inject(Kind.THROTTLE, every=13),
            self.proxy.inject(Kind.CUT, "^GET .*/shard-", times=2),
            self.proxy.inject(Kind.RESET, "^PUT .*/shard-", times=2),
            self.proxy.inject(Kind.LOSE_REPLY, "^PUT .*/manifest.json", times=1),
            self.proxy.inject(Kind.LOSE_REPLY, "^DELETE .*/manifest.json", times=1),
        ]
        resumed = self.attempt(*command, "--resume")
        self.assertEqual(resumed.stdout, f"{self.uri}/run/model\n", resumed.stderr)
        self.assertIn(f"Resuming from {self.uri}/run/checkpoints/step-2", resumed.stderr)
        self.assertEqual([fault for fault in faults if not fault.fired], [])

        local_losses = losses((self.folder / "local/metrics.jsonl").read_text())
        self.assertEqual(len(local_losses), 8)
        self.assertEqual(losses(self.get("run/metrics.jsonl")), local_losses)
        self.assert_same_files(f"{self.uri}/run/model", "local/model")
        self.assert_same_files(f"{self.uri}/run/checkpoints/step-8", "local/checkpoints/step-8")
        self.assertEqual({key.split("/")[0] for key in self.keys("run/checkpoints")}, {"step-6", "step-8"})
        self.assertEqual(len(self.keys("run/tensorboard")), 2)
        on_disk = [file for file in self.root.rglob("*.safetensors") if self.folder not in file.parents]
        self.assertEqual(on_disk, [], "the ranks passed something through a folder")

    def test_a_run_inside_its_data_goes_on_and_replaces_its_model(self) -> None:
        self.put("data/tokens.bin", struct.pack("<500H", *[n % 256 for n in range(500)]))
        output = f"{self.uri}/data/run"
        self.troupe(*self.pretraining(output))
        first = self.get("data/run/model/model.safetensors")
        self.put("data/run/model/README.md", "mine")
        self.troupe(*self.pretraining(output, steps=3), "--resume")
        self.assertNotEqual(self.get("data/run/model/model.safetensors"), first)
        self.assertEqual(self.get("data/run/model/README.md"), b"mine")
        self.assertEqual([step for step, _ in losses(self.get("data/run/metrics.jsonl"))], [1, 2, 3])

    def test_checkpoint_commands_and_uploads_in_parts(self) -> None:
        self.troupe(*self.pretraining("local", {"model.width": 384, "model.context": 8}, steps=1))
        local, remote = "local/checkpoints/step-1", f"{self.uri}/copy"
        reshard = ["checkpoint", "reshard", local, remote, "--shards", "1"]

        denied = self.proxy.inject(Kind.DENY, "^PUT .*partNumber=2")
        self.assertIn("access is denied", self.refusal(*reshard))
        self.assertEqual(denied.fired, 1)
        self.assertEqual(self.keys("copy") + self.server.unfinished_uploads(self.bucket), [])

        self.proxy.clear()
        reset = self.proxy.inject(Kind.RESET, "^PUT .*partNumber=2", times=1)
        self.troupe(*reshard)
        self.assertEqual(reset.fired, 1)
        self.assert_same_files(remote, local)
        self.assertIn("already exists", self.refusal(*reshard))

        self.troupe("checkpoint", "export", remote, f"{self.uri}/model")
        self.assertIn("/model/config.json", self.proxy.seen("^PUT")[-1])
        self.assert_same_files(f"{self.uri}/model", "local/model")

        self.put("copy/shard-0.safetensors", self.get("copy/shard-0.safetensors")[:-4] + b"more")
        self.assertIn("fails its checksum", self.refusal("checkpoint", "verify", remote))

    def test_models_and_adapters(self) -> None:
        base, adapter = f"{self.uri}/base@1/model", f"{self.uri}/lora/model"
        self.troupe(*self.pretraining(f"{self.uri}/base@1/"))
        tune = ["train", self.config(""), *settings({"model.from": base, "data.train": f"{self.uri}/data"})]
        self.troupe(*tune, *settings({"lora.rank": 2, "run.output": f"{self.uri}/lora"}))
        self.troupe(*tune, *settings({"lora.from": adapter, "run.output": "further"}))
        self.troupe("merge", adapter, f"{self.uri}/merged")
        self.troupe("merge", adapter, "merged")
        self.assert_same_files(f"{self.uri}/merged", "merged")

        def loss(model: str, text: str) -> object:
            return json.loads(self.troupe("eval", model, text, "--json"))["loss"]

        self.assertEqual(loss(adapter, f"{self.uri}/data/text.txt"), loss("merged", "text.txt"))

        self.put("prompts.jsonl", '{"prompt": "one"}\n')
        greedy = ["--max-tokens", "8", "--temperature", "0"]
        rows = [
            "generate",
            f"{self.uri}/merged/",
            *greedy,
            "--input",
            f"{self.uri}/prompts.jsonl",
            "--output",
        ]
        self.troupe(*rows, "answers.jsonl")
        completion = json.loads((self.folder / "answers.jsonl").read_text())["completion"]
        self.assertEqual(self.troupe("generate", "merged", *greedy, "--prompt", "one"), f"one{completion}\n")
        self.assertIn("the output cannot be in s3://", self.refusal(*rows, f"{self.uri}/answers.jsonl"))
        self.assertIn(
            f"did you mean {base}?", self.refusal("generate", f"{self.uri}/base@1", "--prompt", "a")
        )

    def test_post_training(self) -> None:
        self.put("pairs.jsonl", PAIRS)
        self.troupe(*self.pretraining(f"{self.uri}/base"))
        start = f'[model]\nfrom = "{self.uri}/base/model"\n[data]\ntrain = "{self.uri}/pairs.jsonl"\n'
        start += 'chat_format = "plain"\n'
        grpo = f'[grpo]\nreward_model = "{self.uri}/rlhf/2-reward/model"\ngenerations = 2\n'
        for command, own, model, log in [
            ("dpo", "", "model", "metrics.jsonl"),
            ("rlhf", "[ppo]\nmax_answer_tokens = 4\n", "3-ppo/model", "3-ppo/log.txt"),
            (
                "grpo",
                grpo + "max_completion_tokens = 4\nlog_completions = true\n",
                "model",
                "completions/step-2.jsonl",
            ),
        ]:
            with self.subTest(command):
                output = f"{self.uri}/{command}"
                printed = self.troupe(command, self.config(start + own), "--set", f"run.output={output}")
                self.assertEqual(printed, f"{output}/{model}\n")
                self.assertIn("model.safetensors", self.keys(f"{command}/{model}"))
                self.assertGreater(len(self.get(f"{command}/{log}").splitlines()), 1)

    def test_what_cannot_work_is_refused_before_the_first_step(self) -> None:
        self.assertIn("the bucket absent does not exist", self.refusal(*self.pretraining("s3://absent/run")))
        self.assertIn("a config must be a local file", self.refusal("train", f"{self.uri}/run.toml"))
        denied = self.proxy.inject(Kind.DENY, "^PUT")
        self.assertIn("access is denied", self.refusal(*self.pretraining(f"{self.uri}/run")))
        self.assertEqual(denied.fired, 1)


if __name__ == "__main__":
    main()
