"""Steps with several ranks, or a rank that is killed. The ranks may share one GPU, and still use NCCL."""

import os
import re
import signal
from functools import partial

from machine import Machine, Variables
from one_gpu_steps import compare_generation, model_that_knows_the_sentence
from programs import Program, read_process_file
from training import ENDLESS, SMALL_GPT2, SMALL_LLAMA, Training, read_metrics
from verdicts import FP32_TOLERANCE, Failed, Metrics, require_close

RANK_COUNTS = (2, 3)
ZERO_STAGES = (0, 1, 2, 3)


def sharing_one_gpu(ranks: int) -> Variables:
    return {"TROUPE_TEST_RANKS_PER_GPU": str(ranks)}


def compare_zero_stage(
    machine: Machine, expected: Metrics, ranks: int, stage: int, variables: Variables
) -> str:
    actual = Training(machine, SMALL_GPT2, workers=ranks, zero_stage=stage).finish(variables)
    return require_close(expected, actual, FP32_TOLERANCE)


def check_nccl(machine: Machine) -> str:
    cases = {"a group of one": partial(machine.run_tests, "[nccl]")}
    if len(machine.gpus) == 1:
        return machine.run_cases(cases) + "\nnothing passed between GPUs, since there is only one"
    expected = Training(machine, SMALL_GPT2, device="cpu").finish()
    two_gpus = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in machine.gpus[:2])}
    for stage in (0, 1):
        cases[f"ZeRO {stage} on two GPUs"] = partial(
            compare_zero_stage, machine, expected, 2, stage, two_gpus
        )
    return machine.run_cases(cases)


def check_zero(machine: Machine) -> str:
    expected = Training(machine, SMALL_GPT2, device="cpu").finish()
    return machine.run_cases(
        {
            f"ZeRO {stage} on {ranks} ranks": partial(
                compare_zero_stage, machine, expected, ranks, stage, sharing_one_gpu(ranks)
            )
            for ranks in RANK_COUNTS
            for stage in ZERO_STAGES
        }
    )


def check_split(machine: Machine) -> str:
    model = model_that_knows_the_sentence(machine, SMALL_LLAMA)

    def compare(mode: str, ranks: int) -> str:
        options = ["--split-mode", mode, "--tensor-split", ",".join("1" * ranks)]
        return compare_generation(machine, model, 3, options, sharing_one_gpu(ranks))

    return machine.run_cases(
        {
            f"by {mode} on {ranks} ranks": partial(compare, mode, ranks)
            for mode in ("layer", "row")
            for ranks in RANK_COUNTS
        }
    )


def gpu_workers(program: Program) -> list[int]:
    """The workers that have loaded the CUDA module, or its emulated form."""
    return [
        pid
        for pid in program.processes()
        if read_process_file(pid, "comm") == b"troupe-worker\n"
        and re.search(rb"/lib(troupe_cuda_module|emulated_cuda)\.so", read_process_file(pid, "maps"))
    ]


def kill_a_worker(machine: Machine, ranks: int) -> str:
    """The run must go on from its checkpoint, and give an unbroken run's numbers."""
    variables, checkpoint_every = sharing_one_gpu(ranks), 2
    settings = {"workers": ranks, "precision": "bf16", "zero_stage": 3}
    training = Training(machine, SMALL_GPT2, steps=ENDLESS, checkpoint_every=checkpoint_every, **settings)
    with machine.start(training.command, variables) as program:
        training.wait_for_step(program, checkpoint_every + 1)
        workers = gpu_workers(program)
        if len(workers) != ranks:
            raise Failed(f"{len(workers)} workers have opened the GPU, and there should be {ranks}")
        os.kill(workers[-1], signal.SIGKILL)
        killed_at = program.age()

        notice = re.compile(r"Going on with step (\d+):")
        restarted_at = program.wait_until(lambda: notice.search(program.errors()), "a restart")
        resumed_step = int(notice.findall(program.errors())[0])
        if resumed_step == 1:
            raise Failed("the run started again from nothing, although it had a checkpoint")
        steps = resumed_step + checkpoint_every  # Past any line that the first gang left.
        training.wait_for_step(program, steps)
        actual = training.logged(read_metrics(training.output)[:steps])
    expected = Training(machine, SMALL_GPT2, steps=steps, **settings).finish(variables)
    closeness = require_close(expected, actual, tolerance=0)
    pause = restarted_at - killed_at
    return f"went on with step {resumed_step} after {pause:.1f} s, with {closeness} as an unbroken run"


def check_restart(machine: Machine) -> str:
    return kill_a_worker(machine, ranks=1)


def check_killed_rank(machine: Machine) -> str:
    cases = {"the others abort and name it": partial(machine.run_tests, "[killed-rank]")}
    for ranks in RANK_COUNTS:
        cases[f"training on {ranks} ranks"] = partial(kill_a_worker, machine, ranks)
    return machine.run_cases(cases)
