"""Follows a tutorial as its reader would: saves its files, runs its commands, and compares what they print.

    run_tutorial.py [--real-model] [--in-copy-of-folder] PREFIX PAGE

PREFIX is an installation of Troupe. Every code block of the page must be one of these:

- a file, after a sentence that ends "Save this as `NAME`:" or "Add this to `NAME`:";
- commands, marked `sh`. One shell runs them all, and each must succeed;
- the whole output of the commands before it, marked `text`. There `...` matches any part of a line, and a
  line of only `...` matches any lines.

The page's ports are replaced by free ones. Without --real-model, a tiny model stands in for the hub's.
"""

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import string
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TIME_LIMIT_S = 1200
HEAD_PORT, DASHBOARD_PORT = "7420", "8265"
PORTS = (HEAD_PORT, DASHBOARD_PORT, "8000", "8080")
HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The stand-in knows no language, so it needs more and larger steps to learn the page's answers.
STAND_IN_SETTINGS = {"steps": "300", "learning_rate": "3e-3"}
# LoRA leaves the token table frozen. So the stand-in first learns to write every character, in order.
STAND_IN_ROW = {"prompt": "Spell.", "completion": string.ascii_letters + string.digits + " ,.?"}
STAND_IN_CONFIG = """\
model = { architecture = "llama", layers = 2, heads = 4, width = 64, context = 128, vocabulary = 256 }
data = { train = "spelling.jsonl", chat_format = "plain" }
optimizer = { learning_rate = 5e-3 }
run = { steps = 100, batch = 1 }
"""


class TutorialError(Exception):
    """The page says something untrue, or has a block that cannot be checked."""


@dataclass
class Step:
    line: int
    script: str
    shows_commands: bool
    expected: str | None = None


def steps_in(page: str) -> list[Step]:
    steps: list[Step] = []
    for block in re.finditer(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        language, text = block.groups()
        before = page[: block.start()]
        line = before.count("\n") + 1
        if file := re.search(r"(Save\sthis\sas|Add\sthis\sto)\s`([^`]+)`:\n\n\Z", before):
            redirect = ">" if file[1].startswith("Save") else ">>"
            script = f"printf %s {shlex.quote(text)} {redirect}{shlex.quote(file[2])}\n"
            steps.append(Step(line, script, shows_commands=False))
        elif language == "sh":
            steps.append(Step(line, text, shows_commands=True))
        elif language == "text" and steps and steps[-1].shows_commands and steps[-1].expected is None:
            steps[-1].expected = text
        else:
            raise TutorialError(f"line {line}: this block is not a file, commands or their output")
    if all(step.expected is None for step in steps):
        raise TutorialError("the page shows no output to compare")
    return steps


def matches(expected: str, output: str) -> bool:
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in expected.splitlines()
    )
    return re.fullmatch(pattern, "".join(line.rstrip() + "\n" for line in output.splitlines())) is not None


def with_free_ports(page: str, cleanup: contextlib.ExitStack) -> str:
    """A socket that is bound but not listening keeps other tests off its port, yet lets a server take it."""
    page = page.replace(
        "\ntroupe start --head", f"\ntroupe start --head --port {HEAD_PORT} --http-port {DASHBOARD_PORT}"
    )
    free: dict[str, str] = {}
    for port in PORTS:
        holder = cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        free[port] = str(holder.getsockname()[1])
    return re.sub(rf"\b(?:{'|'.join(PORTS)})\b", lambda port: free[port[0]], page)


def with_stand_in_model(page: str, scratch: Path, environment: dict[str, str]) -> str:
    """Troupe takes a hub name for a path if there is such a folder, so the page's name can stay."""
    (scratch / "spelling.jsonl").write_text(json.dumps(STAND_IN_ROW) + "\n")
    (scratch / "stand-in.toml").write_text(STAND_IN_CONFIG)
    subprocess.run(["troupe", "train", "stand-in.toml"], cwd=scratch, env=environment, check=True)
    shutil.copytree(scratch / "runs/stand-in/model", scratch / "reader" / HUB_MODEL)
    for key, value in STAND_IN_SETTINGS.items():
        page = re.sub(rf"^{key} = \S+", f"{key} = {value}", page, flags=re.MULTILINE)
    return page


def environment_for(prefix: Path, scratch: Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TROUPE_")}
    environment = inherited | {
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
        "TROUPE_HOME": str(scratch / "home"),
        "no_proxy": "127.0.0.1",
    }
    if shutil.which("ccache"):
        # The scratch folder has a new name in each run, which must not reach the cache's keys.
        environment["CMAKE_CXX_COMPILER_LAUNCHER"] = "ccache"
        environment |= {"CCACHE_BASEDIR": str(scratch), "CCACHE_NOHASHDIR": "1"}
    return environment


@contextlib.contextmanager
def shell_running(
    script: Path, folder: Path, environment: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Afterwards ends the servers and the cluster that a failed step has left behind."""
    shell = subprocess.Popen(
        ["bash", "-euo", "pipefail", script],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        process_group=0,
    )
    try:
        yield shell
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
        subprocess.run(["troupe", "stop"], env=environment, capture_output=True)


def follow(steps: list[Step], scratch: Path, environment: dict[str, str]) -> None:
    outputs = [scratch / f"output-{step.line}" for step in steps]
    script = scratch / "steps.sh"
    script.write_text(
        "".join(
            f"{{\n{step.script}}} >{shlex.quote(str(output))} 2>&1\n"
            for step, output in zip(steps, outputs, strict=True)
        )
    )
    with shell_running(script, scratch / "reader", environment) as shell:
        try:
            status = shell.wait(TIME_LIMIT_S)
            failure = f"these commands ended with status {status}" if status != 0 else None
        except subprocess.TimeoutExpired:
            failure = f"these commands were still running after {TIME_LIMIT_S} s"

    started = [(step, output) for step, output in zip(steps, outputs, strict=True) if output.exists()]
    for step, output in started:
        printed = output.read_text(errors="replace")
        if step.shows_commands:
            print(step.script + printed, flush=True)
        if failure and step is started[-1][0]:
            raise TutorialError(f"line {step.line}: {failure}")
        if step.expected is not None and not matches(step.expected, printed):
            raise TutorialError(f"line {step.line}: the page shows other output:\n{step.expected}")
    if len(started) < len(steps):
        raise TutorialError(f"line {steps[len(started)].line}: the shell ended before this block")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--real-model", action="store_true")
    parser.add_argument("--in-copy-of-folder", action="store_true", help="start with the files beside PAGE")
    parser.add_argument("prefix", type=Path)
    parser.add_argument("page", type=Path)
    arguments = parser.parse_args()
    if not (arguments.prefix / "bin/troupe").exists():
        parser.error(f"Troupe is not installed in {arguments.prefix}")

    with contextlib.ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        if arguments.in_copy_of_folder:
            shutil.copytree(arguments.page.parent, scratch / "reader")
        else:
            (scratch / "reader").mkdir()
        environment = environment_for(arguments.prefix.resolve(), scratch)
        page = with_free_ports(arguments.page.read_text(), cleanup)
        if not arguments.real_model:
            environment["HF_HUB_OFFLINE"] = "1"
            if HUB_MODEL in page:
                page = with_stand_in_model(page, scratch, environment)
        try:
            follow(steps_in(page), scratch, environment)
        except TutorialError as error:
            for log in sorted((scratch / "reader").glob("*.log")):
                print(f"{log.name}:\n{log.read_text(errors='replace')}", flush=True)
            sys.exit(f"{arguments.page}: {error}")


if __name__ == "__main__":
    main()
