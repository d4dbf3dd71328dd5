"""The parts of scripts/gpu-check that a passing rehearsal does not reach: failures, limits and arithmetic."""

import contextlib
import io
import math
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts/gpu_check"))

from decoding_steps import check_decoding, decoding_of, generate_command, steady_rate
from gpu_memory import rated_bandwidth
from kernel_table import profile_of, read_trace
from machine import Gpu, Machine
from programs import has_ended
from random_model import RandomLlama
from steps import DOCTOR, GROUPS, SLOT_SECONDS, STEPS, Step, choose_steps, run_steps
from verdicts import Failed, Skipped, missed_speed_targets, require_close


class StepsTest(unittest.TestCase):
    def run_steps(self, *checks: Callable[[Machine], str], seconds: int = 60) -> tuple[bool, str, str]:
        """Returns whether they passed, the summary and the log."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        steps = [Step(f"step-{number}", "", seconds, check) for number, check in enumerate(checks)]
        with contextlib.redirect_stdout(io.StringIO()):
            passed = run_steps(Machine(folder, folder, folder / "scratch", rehearsal=False), steps)
        return passed, (folder / "summary.txt").read_text(), (folder / "log.txt").read_text()

    def test_each_group_fits_a_slot(self) -> None:
        for group in GROUPS:
            self.assertLessEqual(sum(step.seconds for step in choose_steps([group])), SLOT_SECONDS, group)

    def test_only_takes_steps_and_groups_after_the_doctor(self) -> None:
        names = [step.name for step in choose_steps(["sanitizer", "ranks"])]
        self.assertEqual(names, ["doctor", "nccl", "nccl-zero", "nccl-split", "nccl-kill", "sanitizer"])
        self.assertEqual(choose_steps(["doctor"]), [DOCTOR])
        self.assertEqual(choose_steps([]), STEPS)

    def test_a_failed_program_or_a_fault_of_the_check_does_not_stop_the_rest(self) -> None:
        passed, summary, log = self.run_steps(
            lambda machine: machine.run(["sh", "-c", "echo the cause >&2; exit 3"]),
            lambda machine: {"key": "value"}["typo"],
            lambda machine: "fine",
        )
        self.assertFalse(passed)
        self.assertIn("sh ended with status 3; its last line: the cause", summary)
        self.assertIn("KeyError: 'typo'", summary)
        self.assertIn("Traceback", log)
        self.assertTrue(summary.endswith("passed: step-2\nFAILED: step-0 step-1\n"))

    def test_a_fallback_from_cudnn_fails_its_step(self) -> None:
        warn = ["sh", "-c", "echo '(worker) warning: cuDNN declined attention' >&2"]
        passed, summary, _ = self.run_steps(lambda machine: machine.run(warn), lambda machine: "fine")
        self.assertFalse(passed)
        self.assertEqual(summary.count("warning: cuDNN declined attention"), 1)
        self.assertTrue(summary.endswith("passed: step-1\nFAILED: step-0\n"))

    def test_a_case_that_hangs_leaves_time_for_the_next(self) -> None:
        def check(machine: Machine) -> str:
            return machine.run_cases(
                {"first": lambda: machine.run(["sleep", "600"]), "second": lambda: "ran"}
            )

        passed, summary, _ = self.run_steps(check, seconds=1)
        self.assertFalse(passed)
        self.assertIn("first: FAILED: sleep ran out of time", summary)
        self.assertIn("second: ran", summary)

    def test_a_process_that_left_its_group_is_ended_too(self) -> None:
        def check(machine: Machine) -> str:
            with machine.start(["sh", "-c", "setsid sh -c 'echo $$; exec sleep 600' & wait"]) as program:
                program.wait_until(program.output, "its child's id")
                child = int(program.output())
                self.assertFalse(has_ended(child))
            return f"ended: {has_ended(child)}"

        self.assertIn("ended: True", self.run_steps(check)[1])


class VerdictsTest(unittest.TestCase):
    def test_a_difference_a_nan_or_a_missing_step_fails(self) -> None:
        expected = [{"loss": 2.0, "grad_norm": 1.0}]
        self.assertEqual(require_close(expected, [{"loss": 2.001, "grad_norm": 1.0}], 1e-3), "within 5.0e-04")
        for actual in ([{"loss": 2.0, "grad_norm": 1.002}], [{"loss": math.nan, "grad_norm": 1.0}], []):
            self.assertRaises(Failed, require_close, expected, actual, 1e-3)
        self.assertRaises(Failed, require_close, [], [], 1e-3)

    def test_an_h100_has_its_own_targets(self) -> None:
        h100 = "NVIDIA H100 80GB HBM3"
        self.assertEqual(missed_speed_targets(h100, 510_000, 460_000, 500_000), [])
        self.assertEqual(missed_speed_targets(h100, 510_000, 470_000, 500_000), ["1.1 times the peer"])
        self.assertEqual(missed_speed_targets(h100, 490_000, None, 500_000), ["500,000 tokens/s"])
        self.assertEqual(missed_speed_targets("NVIDIA L4", 100, 99, 500_000), [])
        self.assertEqual(missed_speed_targets("NVIDIA L4", 98, 99, 500_000), ["1 times the peer"])


class DecodingTest(unittest.TestCase):
    """On a made-up H100, with a script in place of `troupe`."""

    def setUp(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        gpus = [Gpu(0, "GPU-0", "NVIDIA H100 80GB HBM3")]
        self.machine = Machine(folder, folder, folder, False, gpus, deadline=time.monotonic() + 60)
        self.machine.troupe.parent.mkdir()
        self.enterContext(mock.patch.object(RandomLlama, "write"))

        def answer(number: int) -> Callable[..., int]:
            def function(*arguments: mock.Mock) -> int:
                arguments[-1].contents.value = number
                return 0

            return function

        nvml = self.enterContext(mock.patch("ctypes.CDLL")).return_value
        nvml.nvmlInit_v2.return_value = nvml.nvmlDeviceGetHandleByIndex_v2.return_value = 0
        nvml.nvmlDeviceGetMaxClockInfo, nvml.nvmlDeviceGetMemoryBusWidth = answer(2619), answer(5120)

    @staticmethod
    def timing(tokens: int, milliseconds: float) -> str:
        return (
            f"Every prompt had its first token after 2.0 s. Then {tokens} tokens took 9.0 s: 1.0 tokens/s\n"
            f"The median time between a prompt's tokens was {milliseconds:.3f} ms\n"
        )

    def check(self, requests: int, milliseconds: float, peer_rate: float | None) -> str:
        self.machine.troupe.write_text(
            f"#!/bin/sh\ncat >&2 <<END\n{self.timing(256 * requests, milliseconds)}END\n"
        )
        self.machine.troupe.chmod(0o755)
        report = {"peer": "torch", "tokens_per_s": peer_rate}
        with (
            mock.patch("peer.why_peer_cannot_run", return_value="" if peer_rate else "no PyTorch"),
            mock.patch.object(Machine, "run_pytorch", return_value=[report]),
        ):
            return check_decoding(requests, self.machine)

    def test_the_bandwidth_is_the_datasheets(self) -> None:
        self.assertEqual(round(rated_bandwidth(self.machine) / 1e10), 335)

    def test_a_pass_reads_the_weights_of_llama_1b_and_the_cache(self) -> None:
        model = decoding_of(self.machine, 1).model
        self.assertEqual(model.bytes_read_by_pass(0), 2 * 1_235_814_400)
        self.assertEqual(model.bytes_read_by_pass(1) - model.bytes_read_by_pass(0), 32 << 10)

    def test_no_two_prompts_share_a_page(self) -> None:
        command = generate_command(self.machine, decoding_of(self.machine, 64), Path("model"))
        prompts = [str(word).split(",") for word in command if "," in str(word)]
        self.assertEqual([len(prompt) for prompt in prompts], [128] * 64)
        self.assertEqual(len({tuple(prompt[:16]) for prompt in prompts}), 64)

    def test_the_rate_is_that_of_the_median_pass_with_every_request_running(self) -> None:
        work = decoding_of(self.machine, 64)
        self.assertEqual(steady_rate(self.timing(16_200, 2), work), 32_000)
        self.assertRaisesRegex(Failed, "did not run together", steady_rate, self.timing(8192, 2), work)
        self.assertRaisesRegex(Failed, "printed no time", steady_rate, "", work)

    def test_one_request_must_beat_the_peer_and_use_the_bandwidth(self) -> None:
        self.assertEqual(
            self.check(1, 1.0, peer_rate=800).splitlines(),
            [
                "Troupe: 1,000 tokens/s, 1.000 ms a pass, 74.0% of 3,352 GB/s",
                "peer: 800 tokens/s, 1.250 ms a pass, 59.2% of 3,352 GB/s, with torch",
                "Troupe is 1.25 times as fast",
            ],
        )
        self.assertRaisesRegex(
            Failed, "fast\nit misses the target of 1.2 times the peer$", self.check, 1, 1.0, 840
        )
        self.assertRaisesRegex(
            Failed, "fast\nit misses the target of 60% of the memory", self.check, 1, 1.25, 600
        )

    def test_many_requests_need_only_beat_the_peer(self) -> None:
        self.assertIn("16,000 tokens/s, 4.000 ms a pass, 22.4% of", self.check(64, 4.0, peer_rate=13_000))
        self.assertRaisesRegex(Failed, "1.2 times the peer$", self.check, 64, 4.0, 14_000)

    def test_without_the_peer_the_bandwidth_is_still_judged(self) -> None:
        self.assertRaisesRegex(Skipped, "74.0% of .*\nno PyTorch", self.check, 1, 1.0, None)
        self.assertRaisesRegex(Failed, "60% of the memory", self.check, 1, 1.25, None)


class KernelTableTest(unittest.TestCase):
    def test_overlapping_streams_count_once_towards_the_busy_time(self) -> None:
        mark = "void troupe::gpu::(anonymous namespace)::embed_kernel<float, 4>(float*, int)"
        lines = ["1 900 compiled once", f"900 910 {mark}", f"920 930 {mark}", "0 0 memcpy"]
        for start in (1000, 1100, 1200):
            lines += [f"{start + 20} {start + 70} gemm", f"{start} {start + 5} {mark}"]
            lines += [f"{start + 5} {start + 10} {mark}"]
            lines += [f"{start + 30} {start + 40} memcpy", f"{start + 60} {start + 80} memcpy"]
        profile = profile_of(read_trace("\n".join(lines) + "\n1300 13"), warmup_steps=1)
        self.assertEqual(profile.step_nanoseconds, 100)
        self.assertAlmostEqual(profile.idle_share, 0.3)
        self.assertEqual(
            [(kernel.name, kernel.calls, kernel.nanoseconds) for kernel in profile.kernels],
            [("gemm", 1, 50), ("memcpy", 2, 30), ("embed_kernel<float, 4>", 2, 10)],
        )


if __name__ == "__main__":
    unittest.main()
