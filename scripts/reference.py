"""Writes docs/reference.md from the command's help and the config's keys, and docs/api/ from the headers.

    python3 scripts/reference.py [--check] build/release/bin/troupe

With --check it changes nothing, and fails if a page is out of date. Either way it fails if a config key
is described on no page, or a page describes a key that does not exist.
"""

import argparse
import difflib
import itertools
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from header_synopsis import Declaration, declarations_in, synopsis

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference.md"
API = ROOT / "docs" / "api"


@dataclass(frozen=True)
class Library:
    page: str
    subject: str
    targets: str
    folders: list[str]


LIBRARIES = [
    Library("runtime.md", "Tasks and actors", "`Troupe::troupe`", ["actors", "runtime"]),
    Library("datasets.md", "Datasets", "`Troupe::datasets`", ["datasets"]),
    Library("train.md", "Training and inference", "`Troupe::train`", ["train"]),
    Library("compute.md", "Tensors, devices and ops", "`Troupe::train`", ["compute"]),
    Library(
        "gpu.md", "GPUs and device arrays", "`Troupe::gpu`, or `Troupe::cuda` for device arrays", ["gpu"]
    ),
]
GENERATED = "<!-- scripts/reference.py writes this page. Do not edit it by hand. -->\n"
API_NOTE = """\
The [reference](../reference.md) lists the other libraries.

A struct's fields are in the order that designated initializers need. Names in `detail` are internal.
"""
OPENING = """\
# Reference

This page lists the [commands](#commands), [variables](#variables) and [config keys](#config-keys).
It also leads to the [C++ headers](#headers).

## Commands

Results go to standard output, and progress and messages to standard error. The exit status is 0 for success,
2 for a wrong call or config, and 1 for any other failure.
"""
VARIABLES = """\
## Variables

| Name | Settles |
| --- | --- |
| `TROUPE_ADDRESS`, `TROUPE_TOKEN` | [The cluster to join](clusters.md) |
| `TROUPE_CA_FILE` | [The certificates that the command trusts](clusters.md) |
| `TROUPE_API_KEY` | [The key that `troupe serve` asks for](serving.md) |
| `TROUPE_HOME` | [Where a head or node keeps its state](clusters.md) |
| `TROUPE_WORKING_DIR` | [A folder that goes with a program to other nodes](networking.md) |
| `TROUPE_JOB_ID`, `TROUPE_JOB_METRICS` | [What a job is told](jobs.md) |
| `TROUPE_POD_NAME`, `TROUPE_POD_UID` | [The pod that owns the pods which a head starts](kubernetes.md) |
| `CUDA_VISIBLE_DEVICES` | [The GPUs that a node offers](gpu.md) |
| `TROUPE_CUDA_MODULE` | [Another file for the CUDA module](gpu.md) |
| `TROUPE_CUDA_GRAPHS` | [Whether steps replay as CUDA graphs](gpu.md) |
| `TROUPE_SKIP_CUDA_CHECK` | [Whether CUDA's versions must go together](gpu.md) |
| `TROUPE_STUCK_CALL_GRACE` | [When a rank that is stuck in CUDA is ended](gpu.md) |
| `NCCL_SOCKET_IFNAME`, `NCCL_CUMEM_HOST_ENABLE` | [How GPU ranks talk](gpu.md) |
| `TROUPE_TEST_RANKS_PER_GPU` | [For tests, how many ranks may share a GPU](gpu-check.md) |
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


def anchor_of(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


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
                links.setdefault(f"{section}.{name.rpartition('.')[2]}", f"{page.name}#{anchor_of(heading)}")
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
    yield "`[run]` may also stand in [`[sft]`, `[reward]` and `[ppo]`](rlhf.md)."
    yield "`troupe dpo` and `troupe grpo` have [other defaults](dpo.md) for some shared keys.\n"
    yield "| Section | Keys |\n| --- | --- |"
    for section in dict.fromkeys(key.split(".")[0] for key in keys):
        names = [f"[`{key.split('.')[1]}`]({links[key]})" for key in keys if key.startswith(f"{section}.")]
        yield f"| `[{section}]` | {', '.join(names)} |"
    yield ""


def names_in(declarations: list[Declaration]) -> Iterator[str]:
    for each in declarations:
        if each.is_namespace:
            yield from names_in(each.members or [])
        elif each.name.isidentifier():
            yield each.name


def describe_header(name: str, source: str, declarations: list[Declaration]) -> Iterator[str]:
    yield f"## {name}\n"
    shown = [f"#include <{name}>\n"]
    if opening := re.match(r"#pragma once\n\n((?:// .*\n)+)", source):
        shown.append(opening[1])
    if declarations:
        shown.append(synopsis(declarations))
    elif included := re.findall(r"^#include (<troupe/.*>)", source, re.M):
        shown.append("// It includes:\n" + "".join(f"//   {header}\n" for header in included))
    yield "```cpp\n" + "\n".join(shown) + "```\n"


def describe_library(library: Library) -> str:
    index = ["| Header | Declares |", "| --- | --- |"]
    sections: list[str] = []
    for include in (ROOT / folder / "include" for folder in library.folders):
        for header in sorted(include.rglob("*.hpp")):
            name, source = str(header.relative_to(include)), header.read_text()
            if "/detail/" in name:
                continue
            try:
                declarations = declarations_in(source)
            except ValueError as error:
                sys.exit(f"{header}: {error}")
            names = ", ".join(f"`{each}`" for each in dict.fromkeys(names_in(declarations)))
            index.append(f"| [{name}](#{anchor_of(name)}) | {names or 'Includes other headers'} |")
            sections += describe_header(name, source, declarations)
    opening = f"# {library.subject}: C++ reference\n\nLink {library.targets}.\n{API_NOTE}"
    if any("detail::HandleOf" in section for section in sections):
        opening += "`detail::HandleOf<F>` is a `Future` of F's result, or a `Stream` if F yields.\n"
    return "\n".join([GENERATED, opening, *index, "", *sections])


def describe_libraries() -> Iterator[str]:
    yield "These pages give every public declaration, with its signature and its comment.\n"
    yield "| Page | CMake target |\n| --- | --- |"
    for library in LIBRARIES:
        yield f"| [{library.subject}](api/{library.page}) | {library.targets} |"
    yield ""


def pages(troupe: Path) -> dict[Path, str]:
    parts = [GENERATED, OPENING, *describe_command(troupe, [], {}), VARIABLES]
    parts += ["## Config keys\n", *describe_config(), "## Headers\n", *describe_libraries()]
    return {PAGE: "\n".join(parts)} | {API / library.page: describe_library(library) for library in LIBRARIES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("troupe", type=Path)
    arguments = parser.parse_args()

    stale = []
    for page, text in pages(arguments.troupe.resolve()).items():
        old = page.read_text() if page.exists() else ""
        if not arguments.check:
            page.parent.mkdir(exist_ok=True)
            page.write_text(text)
        elif text != old:
            print("\n".join(difflib.unified_diff(old.splitlines(), text.splitlines(), n=0)))
            stale.append(str(page.relative_to(ROOT)))
    if stale:
        sys.exit(f"out of date: {', '.join(stale)}; run: python3 scripts/reference.py {arguments.troupe}")


if __name__ == "__main__":
    main()
