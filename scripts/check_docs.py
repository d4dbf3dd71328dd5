"""Checks that the commands, settings, scripts and links in the docs exist and parse, and runs none of them.

    check_docs.py TROUPE [FILE...]
    check_docs.py --installed PREFIX    only checks that the installed pages link to installed files

The files are by default every Markdown page, and the comments of the examples' configs. A `troupe` command
line goes to TROUPE itself, which TROUPE_PARSE_ONLY stops once it has read its arguments. So does
each `--set` and each key of a TOML block, alone on an empty config, which is too little for any run.
DPO and GRPO read their own keys last, so they get a whole config, and an address that they must refuse.
"""

import argparse
import ast
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHELL_BLOCKS = {"", "sh", "bash", "shell", "console"}
PROJECT_PATH = re.compile(r"(?:\./)?((?:scripts|benchmarks|deploy|examples|tests|\.ci)/[\w./-]*)")
WELL_FORMED = "The call is well formed"
MODEL_AND_DATA = '[model]\nfrom = "absent"\n[data]\ntrain = "absent"\n'
WHOLE_CONFIGS = {"dpo": MODEL_AND_DATA, "grpo": MODEL_AND_DATA + '[grpo]\nreward = "exact_match"\n'}
REFUSED_ADDRESS = "http://"


@dataclass(frozen=True)
class Snippet:
    line: int
    text: str
    in_prose: bool  # Prose may name a command, or one of its options, without the arguments that it needs.


def markdown_snippets(text: str) -> Iterator[Snippet]:
    def line_at(offset: int) -> int:
        return text.count("\n", 0, offset) + 1

    for found in re.finditer(r"^ *```(\w*)\n(.*?)^ *```|`([^`]+)`", text, re.MULTILINE | re.DOTALL):
        language, block, span = found.groups()
        if span is not None:
            yield Snippet(line_at(found.start()), span.replace("\n", " ").replace("\\|", "|"), True)
        elif language in SHELL_BLOCKS:
            # A line goes on after a backslash, and a synopsis on an indented line of options.
            for line in re.finditer(r"(?:\\\n|\n +(?=[\[(-])|.)+", block):
                yield Snippet(line_at(found.start(2) + line.start()), re.sub(r"\\?\n", " ", line[0]), False)


def toml_blocks(text: str) -> Iterator[Snippet]:
    for found in re.finditer(r"^```toml\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield Snippet(text.count("\n", 0, found.start()) + 1, found[1], False)


def settings_in(arguments: list[str]) -> Iterator[str]:
    """The values of `--set`, but for a synopsis's placeholder."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        setting = word.removeprefix("--set=")
        if (before == "--set" or setting != word) and setting != "section.key=value":
            yield setting


def comment_snippets(text: str) -> Iterator[Snippet]:
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith("#   "):
            yield Snippet(number, line[1:], False)


def without_synopsis_marks(text: str) -> str:
    """Keeps every option of `[--a X]... (--b | --c) [--d x|y]`, and the first of each choice of values."""

    def opened(group: re.Match[str]) -> str:
        return " " + re.sub(r"(?<=\w)\|[\w|]+", "", group[1]).replace("|", " ")

    group = re.compile(r"(?<=\s)[\[(]([^\[\]()]*)[\])](?:\.\.\.)?")
    while group.search(text):
        text = group.sub(opened, text)
    return text


def commands_in(text: str) -> Iterator[list[str]]:
    """The words of each simple command, also of those in a substitution or in quotes."""
    lexer = shlex.shlex(without_synopsis_marks(text), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words: list[str] = []
    for word in [*lexer, ";"]:
        if word.startswith(("troupe ", "scripts/")) and " " in word:
            yield from commands_in(word)
        if word and set(word) <= set(lexer.punctuation_chars):
            yield words
            words = []
        else:
            words.append(word)


class Checker:
    def __init__(self, troupe: Path, scratch: Path) -> None:
        self.troupe = troupe
        self.scratch = scratch
        self.checked = 0
        (scratch / "empty.toml").touch()
        for command, config in WHOLE_CONFIGS.items():
            (scratch / f"{command}.toml").write_text(config)

    def call(
        self, program: Path, arguments: list[str], parse_only: str = "1", **variables: str
    ) -> subprocess.CompletedProcess[str]:
        variables |= {"PATH": os.defpath, "TROUPE_PARSE_ONLY": parse_only, "TROUPE_HOME": str(self.scratch)}
        return subprocess.run(
            [program, *arguments], env=variables, cwd=self.scratch, capture_output=True, text=True, timeout=60
        )

    def setting_fault(self, command: str, setting: str) -> str:
        """A config's keys and types are checked before what it lacks."""
        self.checked += 1
        if command in WHOLE_CONFIGS:
            arguments = [command, f"{command}.toml", "--set", setting]
            result = self.call(self.troupe, arguments, parse_only="", TROUPE_ADDRESS=REFUSED_ADDRESS)
            return "" if f"TROUPE_ADDRESS is {REFUSED_ADDRESS}" in result.stderr else result.stderr.strip()
        error = self.call(
            self.troupe, [command, "empty.toml", "--set", setting], parse_only=""
        ).stderr.strip()
        return "" if re.match(r"troupe: empty\.toml: [\w.]+ is missing", error) else error

    def autoscaler_faults(self, text: str) -> Iterator[str]:
        """A head checks its config first. Then it cannot start, because its folder is a file."""
        self.checked += 1
        (self.scratch / "scale.toml").write_text(text)
        (self.scratch / "head").touch()
        error = self.call(self.troupe, ["start", "--head", "--autoscale", "scale.toml"], parse_only="").stderr
        if "scale.toml" in error:
            yield error.strip()

    def toml_faults(self, text: str) -> Iterator[str]:
        try:
            sections = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            yield f"this is not TOML: {error}"
            return
        if "provider" in sections:
            yield from self.autoscaler_faults(text)
            return
        commands = [command for command in WHOLE_CONFIGS if command in sections] or ["train", "rlhf"]
        for section, keys in sections.items():
            if not isinstance(keys, dict):
                yield f"{section} is in no section"
                continue
            for key, value in keys.items():
                written = json.dumps(value, separators=(", ", " = ")).replace("Infinity", "inf")
                setting = f"{section}.{key}={written}"
                if all(fault := self.setting_fault(command, setting) for command in commands):
                    yield fault

    def command_faults(self, arguments: list[str], in_prose: bool) -> Iterator[str]:
        if arguments[:1] in (["train"], ["rlhf"], ["dpo"], ["grpo"]):
            yield from filter(
                None, (self.setting_fault(arguments[0], each) for each in settings_in(arguments))
            )
        result = self.call(self.troupe, arguments)
        if result.returncode == 0:
            if WELL_FORMED not in result.stdout and not {"--help", "-h", "help", "--version"} & set(
                arguments
            ):
                yield "the command ran, although TROUPE_PARSE_ONLY is set"
            return
        only_named = len(arguments) <= 1 or " is required" in result.stderr
        if in_prose and only_named:
            names = [word for word in arguments[:2] if re.fullmatch("[a-z][a-z-]*", word)]
            usage = self.call(self.troupe, [*names, "--help"])
            if usage.returncode == 0:
                yield from unknown_options(arguments, usage.stdout)
                return
        yield result.stderr.strip()

    def suite_faults(self, suite: str) -> Iterator[str]:
        usage = self.call(self.troupe.with_name("troupe-bench"), ["--help"]).stdout
        if suite.islower() and not re.search(rf"^  {re.escape(suite)} ", usage, re.MULTILINE):
            yield f"troupe-bench has no suite {suite}"

    def faults(self, words: list[str], in_prose: bool) -> Iterator[str]:
        for at, word in enumerate(words):
            rest = words[at + 1 :]
            # Elsewhere, a path to troupe is an argument, as to a benchmark.
            is_program = (
                all(re.fullmatch(r"\$|\w+=.*|sudo|time|exec|srun", w) for w in words[:at])
                or words[at - 1] == "--"
            )
            if is_program and re.fullmatch(r"(.*bin/)?troupe", word) and (rest or not in_prose):
                self.checked += 1
                yield from self.command_faults(rest, in_prose)
            elif is_program and re.fullmatch(r"(.*bin/)?troupe-bench", word) and rest:
                self.checked += 1
                yield from self.suite_faults(rest[0])
            elif path := PROJECT_PATH.fullmatch(word):
                self.checked += 1
                yield from path_faults(ROOT / path[1], rest, is_program and not in_prose)

    def page_faults(self, page: Path) -> Iterator[str]:
        text = page.read_text()
        for snippet in (markdown_snippets if page.suffix == ".md" else comment_snippets)(text):
            if not re.search(r"\btroupe(-bench)?( |$)", snippet.text) and not PROJECT_PATH.search(
                snippet.text
            ):
                continue
            try:
                found = [
                    fault
                    for words in commands_in(snippet.text)
                    for fault in self.faults(words, snippet.in_prose)
                ]
            except ValueError as error:
                found = [f"a shell cannot read it: {error}"]
            yield from (f"{page}:{snippet.line}: `{snippet.text.strip()}`: {fault}" for fault in found)
        for block in toml_blocks(text):
            yield from (f"{page}:{block.line}: {fault}" for fault in self.toml_faults(block.text))
        yield from link_faults(page)


def link_faults(page: Path, within: Path | None = None) -> Iterator[str]:
    """With `within`, a link that leaves that folder is a fault too."""
    code = re.compile(r"^ *```.*?^ *```|`[^`]+`", re.MULTILINE | re.DOTALL)
    text = code.sub(lambda found: "code" + "\n" * found[0].count("\n"), page.read_text())
    for link in re.finditer(r"\]\((([\w./-]*)(?:#([\w-]+))?)\)", text):
        target = (page.parent / link[2] if link[2] else page).resolve()
        is_there = target.exists() and (within is None or target.is_relative_to(within))
        if not is_there or (link[3] and link[3] not in anchors_of(target)):
            yield f"{page}:{text.count(chr(10), 0, link.start()) + 1}: the link {link[1]} leads nowhere"


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)$", page.read_text() if page.is_file() else "", re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def unknown_options(arguments: list[str], manual: str) -> Iterator[str]:
    for word in arguments:
        if word == "--":
            return
        option = word.partition("=")[0]
        if (
            option.startswith("--")
            and option != "--help"
            and not re.search(re.escape(option) + r"(?![\w-])", manual)
        ):
            yield f"there is no option {option}"


@cache
def syntax_fault(script: Path) -> str:
    if script.suffix != ".py":
        return subprocess.run(["bash", "-n", script], capture_output=True, text=True).stderr.strip()
    try:
        ast.parse(script.read_text(), script.name)
    except SyntaxError as error:
        return str(error)
    return ""


def path_faults(path: Path, arguments: list[str], is_run: bool) -> Iterator[str]:
    if not path.exists():
        yield f"there is no {path.relative_to(ROOT)}"
        return
    if is_run and not os.access(path, os.X_OK):
        yield f"{path.name} is not executable"
    source = path.read_text(errors="replace") if path.is_file() else ""
    if path.suffix != ".py" and not re.match(r"#!.*sh\b", source):
        return
    if fault := syntax_fault(path):
        yield fault
    # A script that passes its arguments on cannot say which are right, unless it lists them.
    if path.suffix == ".py" or '"$@"' not in source or path.name.replace("-", "_") + ".py" in source:
        yield from unknown_options(arguments, source)


def check_installed_links(prefix: Path) -> int:
    pages = sorted((prefix / "share/doc").rglob("*.md"))
    faults = [fault for page in pages for fault in link_faults(page, within=prefix)]
    print(*faults, f"The links in {len(pages)} installed pages: {len(faults)} faults", sep="\n")
    if faults:
        print("For a file that only a checkout has, write its path in code font, without a link.")
    return 1 if faults or not pages else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--installed", type=Path, metavar="PREFIX")
    subject.add_argument("troupe", type=Path, nargs="?")
    parser.add_argument("files", type=Path, nargs="*")
    arguments = parser.parse_args()
    if arguments.installed:
        return check_installed_links(arguments.installed.resolve())
    patterns = ["*.md", "docs/**/*.md", "examples/**/*.md", "examples/**/*.toml"]
    pages = arguments.files or sorted(page for pattern in patterns for page in ROOT.glob(pattern))
    with tempfile.TemporaryDirectory() as scratch:
        checker = Checker(arguments.troupe.absolute(), Path(scratch))
        faults = [fault for page in pages for fault in checker.page_faults(page)]
    print(
        *faults,
        f"{checker.checked} commands, settings and paths in {len(pages)} files: {len(faults)} faults",
        sep="\n",
    )
    return 1 if faults or checker.checked == 0 else 0


if __name__ == "__main__":
    sys.exit(main())
