"""Writes docs/reference.md from the command's help, the public headers and the config's keys.

    python3 scripts/reference.py [--check] build/release/bin/troupe

With --check it changes nothing, and fails if the page is out of date. Either way it fails if a config key
is described on no page, or a page describes a key that does not exist.
"""

import argparse
import difflib
import itertools
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference.md"
LIBRARIES = {
    "Troupe::troupe": ["actors", "runtime"],
    "Troupe::datasets": ["datasets"],
    "Troupe::train": ["train", "compute", "gpu"],
}
OPENING = """\
# Reference

[Commands](#commands), [variables](#variables), [config keys](#config-keys) and [headers](#headers).
`python3 scripts/reference.py build/release/bin/troupe` writes this page, and a test checks it.

## Commands

Results go to standard output, and progress and messages to standard error. The exit status is 0 for success,
2 for a wrong call or config, and 1 for any other failure.
"""
VARIABLES = """\
## Variables

| Name | Settles |
| --- | --- |
| `TROUPE_ADDRESS`, `TROUPE_TOKEN` | [The cluster to join](clusters.md#finding-the-head-and-the-token) |
| `TROUPE_CA_FILE` | [The certificates that the command trusts](clusters.md#https) |
| `TROUPE_API_KEY` | [The key that `troupe serve` asks for](serving.md#the-key) |
| `TROUPE_HOME` | [Where a head or node keeps its state](clusters.md#finding-the-head-and-the-token) |
| `TROUPE_WORKING_DIR` | [A folder that goes with a program to other nodes](networking.md#programs) |
| `TROUPE_JOB_ID`, `TROUPE_JOB_METRICS` | [What a job is told](jobs.md#how-a-job-runs) |
| `TROUPE_POD_NAME`, `TROUPE_POD_UID` | [The pod that owns the pods which a head starts](kubernetes.md) |
| `CUDA_VISIBLE_DEVICES` | [The GPUs that a node offers](gpu.md#gpus-for-your-own-tasks-and-actors) |
| `TROUPE_CUDA_MODULE` | [Another file for the CUDA module](gpu.md#building) |
| `TROUPE_CUDA_GRAPHS` | [Whether steps replay as CUDA graphs](gpu.md#cuda-graphs) |
| `TROUPE_SKIP_CUDA_CHECK` | [Whether CUDA's versions must go together](gpu.md#version-rules) |
| `TROUPE_STUCK_CALL_GRACE` | [When a rank that is stuck in CUDA is ended](gpu.md#when-something-fails) |
| `NCCL_SOCKET_IFNAME`, `NCCL_CUMEM_HOST_ENABLE` | [How GPU ranks talk](gpu.md#nccls-settings) |
| `TROUPE_TEST_RANKS_PER_GPU` | [For tests, how many ranks may share a GPU](gpu-check.md#the-steps) |
| `TROUPE_PARSE_ONLY` | That a command stops once it has read its arguments |
"""
FEWEST_FOLDED_OPTIONS = 6


def fold_shared_options(lines: list[str], command: str, owners: dict[str, str]) -> Iterator[str]:
    """A long run of options that an earlier command has too becomes one line, which names that command."""

    def owner_of(line: str) -> str:
        return owners.setdefault(line, command) if line.startswith("  --") else command

    for owner, group in itertools.groupby(lines, owner_of):
        run = list(group)
        if owner == command or len(run) < FEWEST_FOLDED_OPTIONS:
            yield from run
        else:
            yield f"  {run[0].split()[0]} to {run[-1].split()[0]}".ljust(30) + f"As for {owner}"


def describe_command(troupe: Path, words: list[str], owners: dict[str, str]) -> Iterator[str]:
    """The help of a command, then that of each command which it lists."""
    text = subprocess.run([troupe, *words, "--help"], check=True, capture_output=True, text=True).stdout
    lines = [line.rstrip() for line in text.strip().splitlines() if "-h,--help" not in line]
    command = " ".join(["troupe", *words])
    folded = "\n".join(fold_shared_options(lines, command, owners))
    shown = re.sub(r"\n{3,}", "\n\n", folded).removesuffix("Options:").rstrip()
    yield f"### {command}\n\n```text\n{shown}\n```\n"
    listed = re.search(r"^Commands:\n((?:  .*\n)+)", text, re.M)
    for line in listed[1].splitlines() if listed else []:
        yield from describe_command(troupe, [*words, line.split()[0]], owners)


def keys_in_code() -> list[str]:
    """Each table of keys has a row such as {"run.steps", setter}, for each."""
    sources = [
        file
        for name in ("*config*.cpp", "data_keys.cpp")
        for file in sorted((ROOT / "train" / "src").rglob(name))
    ]
    rows = [re.findall(r'^    \{"([a-z_]+\.[a-z_]+)", ', source.read_text(), re.M) for source in sources]
    return list(dict.fromkeys(key for keys in rows for key in keys))


def keys_in_docs() -> dict[str, str]:
    """A link for each key in a table of keys and defaults. `a.b`, `c` stands for a.b and a.c."""
    links: dict[str, str] = {}
    for page in sorted(PAGE.parent.glob("*.md"), reverse=True):
        heading, section, in_table = "", "", False
        for line in page.read_text().splitlines() if page != PAGE else []:
            if line.startswith("#"):
                heading = line.lstrip("# ")
            in_table = line.startswith("| Key | Default |") or (in_table and line.startswith("|"))
            for name in re.findall(r"`([a-z_.]+)`", line.split("|")[1]) if in_table else []:
                section = name.rpartition(".")[0] or section
                anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                links.setdefault(f"{section}.{name.rpartition('.')[2]}", f"{page.name}#{anchor}")
    return links


def describe_config() -> Iterator[str]:
    keys, links = keys_in_code(), keys_in_docs()
    if missing := [key for key in keys if key not in links]:
        sys.exit(f"no table in docs/ describes these config keys: {', '.join(missing)}")
    # The section of an RLHF step also takes the keys of [optimizer] and [run].
    shared = [key.split(".")[1] for key in keys if key.startswith(("optimizer.", "run."))]
    known = {*keys, *(f"{step}.{name}" for step in ("sft", "reward", "ppo") for name in shared)}
    if unknown := [key for key in links if key not in known]:
        sys.exit(f"docs/ describes config keys that do not exist: {', '.join(unknown)}")
    yield "Each key leads to its default and meaning. For `troupe rlhf`, the keys of `[optimizer]` and"
    yield "`[run]` may also stand in [`[sft]`, `[reward]` and `[ppo]`](rlhf.md#the-config)."
    yield "`troupe dpo` and `troupe grpo` have [other defaults](dpo.md#the-config) for some shared keys.\n"
    yield "| Section | Keys |\n| --- | --- |"
    for section in dict.fromkeys(key.split(".")[0] for key in keys):
        names = [f"[`{key.split('.')[1]}`]({links[key]})" for key in keys if key.startswith(f"{section}.")]
        yield f"| `[{section}]` | {', '.join(names)} |"
    yield ""


@dataclass
class Declaration:
    name: str
    summary: str
    members: list[str] = field(default_factory=list)


def declared_name(line: str) -> str | None:
    """What the first line of a declaration declares, unless that is only a forward declaration."""
    line = re.sub(r"\[\[.*?\]\] ?|\s*//.*", "", line).strip()
    if kind := re.match(r"(?:class|struct|enum class|using|concept) (\w+)(.*)", line):
        return None if kind[2] == ";" else kind[1]
    if re.match(
        r"template|friend|static_assert|MSGPACK|namespace|#|\}|.*\boperator\b|.*~|.* (msgpack|await)_", line
    ):
        return None
    while re.search(r"<[^<>]*>", line):
        line = re.sub(r"<[^<>]*>", "", line)
    name = re.match(r"[^(={]*?(\w+)( =|[({;,]|$)", line)
    return name[1] + ("()" if name[2] == "(" else "") if name else None


def declarations_in(header: Path) -> list[Declaration]:
    """Relies on clang-format: declarations start at the margin, and their members two columns in."""
    private = r"^namespace [\w:]*detail \{\n(\n.*?^\}  // namespace [\w:]*detail|.*?^\})"
    text = re.sub(private, "", header.read_text(), flags=re.M | re.S)
    text = re.sub(r"^(  [\w:]+<.*>)\n +", r"\1 ", text, flags=re.M)  # A name on the line after its type.
    found: list[Declaration] = []
    comment, public = "", False
    for line in text.splitlines():
        if line.startswith("///"):
            comment += line[3:]
        elif line in (" public:", " private:", " protected:"):
            public = line == " public:"
        elif re.match(r"  [^ /]", line):
            member = declared_name(line)
            if public and member and member != f"{found[-1].name}()":
                default = re.match(rf"  (?!using).* {re.escape(member)} = ([^;]+);", line.partition("///")[0])
                found[-1].members.append(f"{member} = {default[1]}" if default else member)
        elif not line.startswith((" ", "template")):
            if name := declared_name(line):
                whole = re.fullmatch(r"(?:\[\[nodiscard]] |inline )?([^{]*);", line)
                summary = re.split(r"(?<=\.) (?=[A-Z`])", comment.strip())[0]
                found.append(Declaration(name, summary or (f"`{whole[1]}`" if whole else "")))
                public = line.startswith(("struct", "enum")) and line.rstrip().endswith("{")
                if one_line := re.match(r"enum .*\{ (.*) \};", line):
                    found[-1].members = one_line[1].split(", ")
            elif line:
                public = False
            comment = ""
    first = {each.name: each for each in reversed(found)}
    return [each for each in found if first[each.name] is each]


def describe_header(header: Path, name: str) -> Iterator[str]:
    yield f"#### [`<{name}>`](../{header.relative_to(ROOT)})\n"
    if opening := re.match(r"#pragma once\n\n((?:// .*\n)+)", header.read_text()):
        yield opening[1].replace("// ", "").replace("<", "&lt;")
    if declarations := declarations_in(header):
        yield "| Name | Is or does | Members |\n| --- | --- | --- |"
        for each in declarations:
            members = ", ".join(f"`{member}`" for member in dict.fromkeys(each.members))
            summary = each.summary.replace("|", "\\|")
            yield re.sub(" +", " ", f"| `{each.name}` | {summary} | {members} |")
        yield ""


def describe_headers() -> Iterator[str]:
    yield "The comments in each header say which threads may call, what blocks, and how it fails."
    yield "Members are in the order that designated initializers need, with their defaults.\n"
    for target, folders in LIBRARIES.items():
        yield f"### {target}\n"
        for include in (ROOT / folder / "include" for folder in folders):
            for header in sorted(include.rglob("*.hpp")):
                if header.parent.name != "detail":
                    yield from describe_header(header, str(header.relative_to(include)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("troupe", type=Path)
    arguments = parser.parse_args()

    parts = [OPENING, *describe_command(arguments.troupe.resolve(), [], {}), VARIABLES]
    parts += ["## Config keys\n", *describe_config(), "## Headers\n", *describe_headers()]
    text = "\n".join(parts)
    if not arguments.check:
        PAGE.write_text(text)
    elif text != PAGE.read_text():
        print("\n".join(difflib.unified_diff(PAGE.read_text().splitlines(), text.splitlines(), n=0)))
        sys.exit(f"docs/reference.md is out of date; run: python3 scripts/reference.py {arguments.troupe}")


if __name__ == "__main__":
    main()
