"""The machine under test: its build of Troupe, its GPUs and its PyTorch."""

import contextlib
import importlib.util
import json
import os
import re
import shlex
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from archive import BUNDLED_LIBRARIES, ROOT
from programs import Program
from verdicts import Failed, Skipped

Command = Sequence[str | Path]
Variables = Mapping[str, str]


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str


def wheel_library_folders() -> list[Path]:
    """Where NVIDIA's Python wheels keep cuBLAS, cuDNN, NCCL and CUPTI, which is off the loader's path."""
    package = importlib.util.find_spec("nvidia")
    roots = (package.submodule_search_locations or []) if package else []
    return sorted(folder for root in roots for folder in Path(root).glob("*/lib"))


def require_modules(*names: str) -> None:
    missing = [name for name in names if importlib.util.find_spec(name) is None]
    if missing:
        raise Skipped(f"{sys.executable} lacks {' and '.join(missing)}; set PYTHON to one that has PyTorch")


@dataclass
class Machine:
    """Runs programs until the current step's deadline, on the first GPU, and logs what they print."""

    build: Path
    logs: Path
    scratch: Path
    rehearsal: bool  # The emulator runs Troupe's GPU code, and the CPU runs PyTorch's.
    gpus: list[Gpu] = field(default_factory=list)  # The doctor step fills this in.
    deadline: float = 0
    warnings: list[str] = field(default_factory=list)  # What Troupe has warned of in this step.

    @property
    def troupe(self) -> Path:
        return self.build / "bin/troupe"

    @property
    def stand_ins(self) -> Path:
        return self.build / "tests/stand-ins"

    @property
    def tracer(self) -> Path:
        return self.build / "tests/libkernel_tracer.so"

    def new_folder(self) -> Path:
        """It lasts until the step ends."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def log(self, text: str) -> None:
        with (self.logs / "log.txt").open("a") as log:
            print(text, file=log)

    def start(
        self, command: Command, variables: Variables | None = None
    ) -> contextlib.AbstractContextManager[Program]:
        """Starts one of Troupe's programs."""
        return self._start(command, {**self._troupe_variables(), **(variables or {})})

    def run(self, command: Command, variables: Variables | None = None) -> str:
        with self.start(command, variables) as program:
            return program.wait()

    def run_pytorch(self, script: str, *arguments: str | Path) -> list[dict[str, float]]:
        """Runs a script of benchmarks/peers, and returns the JSON objects that it prints."""
        command = [sys.executable, ROOT / "benchmarks/peers" / script, *arguments]
        command += ["--device", "cpu" if self.rehearsal else "cuda"]
        with self._start(command, {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}) as program:
            return [json.loads(line) for line in program.wait().splitlines() if line.startswith("{")]

    def run_tests(
        self,
        tag: str,
        under: Sequence[str] = (),
        program: str = "gpu-hardware-test",
        variables: Variables | None = None,
    ) -> str:
        """Runs the hardware tests that have a tag, and returns Catch2's count of them."""
        output = self.run([*under, self.build / "tests" / program, tag], variables)
        for line in output.splitlines():
            if line.startswith("All tests passed"):
                return line.removeprefix("All tests passed ").strip("()")
        raise Failed(f"the tests tagged {tag} did not run to their end, or there are none")

    def run_cases(self, cases: Mapping[str, Callable[[], str]]) -> str:
        """Runs every case, even after one fails. A case that hangs leaves time for those after it."""
        step_deadline = self.deadline
        lines, failed = [], False
        for done, (name, case) in enumerate(cases.items()):
            now, cases_left = time.monotonic(), len(cases) - done
            self.deadline = now + (step_deadline - now) * min(1, 1.5 / cases_left)
            try:
                lines.append(f"{name}: {case()}")
            except Exception as error:
                lines.append(f"{name}: FAILED: {self.explain(error)}")
                failed = True
        self.deadline = step_deadline
        if failed:
            raise Failed("\n".join(lines))
        return "\n".join(lines)

    def explain(self, error: Exception) -> str:
        """A fault of the check itself also leaves its traceback in the log."""
        if isinstance(error, Failed):
            return str(error)
        self.log("".join(traceback.format_exception(error)))
        return f"{type(error).__name__}: {error}"

    def _troupe_variables(self) -> dict[str, str]:
        bundled = self.build / BUNDLED_LIBRARIES
        folders = [os.environ.get("LD_LIBRARY_PATH", "")]
        if bundled.exists():
            folders = [str(bundled), *folders, *map(str, wheel_library_folders())]
        variables = {}
        if self.rehearsal:
            folders.insert(0, str(self.stand_ins))
            variables["TROUPE_CUDA_MODULE"] = str(self.stand_ins / "libemulated_cuda.so")
        return {**variables, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}

    @contextlib.contextmanager
    def _start(self, command: Command, variables: Variables) -> Iterator[Program]:
        if time.monotonic() >= self.deadline:
            raise Failed(f"no time was left for {Path(command[0]).name}")
        if self.gpus:
            variables = {"CUDA_VISIBLE_DEVICES": self.gpus[0].uuid, **variables}
        inherited = {name: value for name, value in os.environ.items() if name != "TROUPE_ADDRESS"}
        nccl_logs = self.new_folder()  # Each process needs a file of its own, since NCCL truncates it.
        environment = {"NCCL_DEBUG": "WARN", "NCCL_DEBUG_FILE": f"{nccl_logs}/%p", **inherited, **variables}
        assignments = [f"{name}={value}" for name, value in variables.items()]
        self.log("$ " + shlex.join([*assignments, *map(str, command)]))
        program = Program(command, environment, self.scratch, self.deadline)
        try:
            yield program
        finally:
            program.kill()
            from_nccl = "".join(file.read_text(errors="replace") for file in sorted(nccl_logs.iterdir()))
            self.log(f"{program.output()}{program.errors()}{from_nccl}({program.age():.1f} s)\n")
            self.warnings += re.findall(r"\bwarning: .*", program.errors())
