"""The parts of scripts/gpu-check that a passing rehearsal does not reach: failures, limits and arithmetic."""

import contextlib
import io
import math
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts/gpu_check"))

from kernel_table import profile_of, read_trace
from machine import Machine
from programs import has_ended
from steps import DOCTOR, GROUPS, SLOT_SECONDS, STEPS, Step, choose_steps, run_steps
from verdicts import Failed, missed_speed_targets, require_close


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
