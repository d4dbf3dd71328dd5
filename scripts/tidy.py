"""Runs clang-tidy over the batches of a unity build, and remembers the clean ones by content.

Parsing library headers is much of clang-tidy's time, and a batch does that once for all its files.
The cache lives outside the checkout and its keys hold no absolute path of it, so another clone
finds the same entries.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"  # The first that skips the declarations in library headers.
# Some are for GCC alone. With -Werror, warnings in library headers would count towards the limit of errors.
IGNORED_FLAGS = ("-fsanitize", "-fno-sanitize", "--param", "-Wno-subobject-linkage", "-Werror")
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "troupe" / "clang-tidy"


@dataclass(frozen=True)
class Batch:
    """Source files that compile together, and how."""

    name: str
    sources: list[Path]
    compiler: str
    flags: list[str]
    directory: Path


def read_batches(build: Path) -> list[Batch]:
    batches = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"])
        if Path(compiler).name == "nvcc":
            continue  # Kernels are checked where the emulator's tests compile them as C++.
        file = Path(entry["file"])
        sources = [file]
        if file.parent.name == "Unity":
            sources = [Path(name) for name in re.findall(r'^#include "(.+)"$', file.read_text(), re.M)]
        output = words.index("-o")
        name = re.sub(r"CMakeFiles/|\.dir\b|Unity/|(_cxx\.cxx)?\.o$", "", words[output + 1])
        flags = [word for word in words[:output] if not word.startswith(IGNORED_FLAGS)]
        batches.append(Batch(name, sources, compiler, flags, Path(entry["directory"])))
    return batches


def narrow(batch: Batch, paths: list[Path]) -> Batch:
    """The batch with only those sources that lie under one of the paths."""
    sources = [file for file in batch.sources if any(file.resolve().is_relative_to(path) for path in paths)]
    return Batch(batch.name, sources, batch.compiler, batch.flags, batch.directory)


def configs_of(source: Path) -> list[Path]:
    """The .clang-tidy files that apply to a source file, nearest first."""
    candidates = (
        folder / ".clang-tidy" for folder in source.resolve().parents if folder.is_relative_to(ROOT)
    )
    return [file for file in candidates if file.exists()]


def write_main_file(batch: Batch, build: Path) -> Path:
    """Writes a file that includes the batch, in a folder that has the config of its first source."""
    folder = build / "tidy" / batch.name.replace("/", "-")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for config in reversed(configs_of(batch.sources[0])):
        folder /= "nested"
        folder.mkdir()
        shutil.copy(config, folder)
    # The static analyzer looks into included source files only if the main file's name says this.
    main_file = folder / "UnifiedSource.cpp"
    lines = (f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n' for source in batch.sources)
    main_file.write_text("".join(lines))
    return main_file


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@functools.cache
def tool_version() -> str:
    version = subprocess.run([CLANG_TIDY, "--version"], capture_output=True, text=True, check=True).stdout
    return "".join(line for line in version.splitlines() if "version" in line)


def cache_entry(batch: Batch, main_file: Path) -> Path | None:
    """Where a clean result for exactly this input is recorded. None if it does not preprocess."""
    command = [batch.compiler, *batch.flags, "-M", "-MT", "inputs", str(main_file)]
    rule = subprocess.run(command, cwd=batch.directory, capture_output=True, text=True, check=False)
    if rule.returncode != 0:
        return None
    included = [batch.directory / name for name in shlex.split(rule.stdout.replace("\\\n", " "))[2:]]
    inputs = [Path(__file__).resolve(), *configs_of(batch.sources[0]), *included]
    key = "\n".join([tool_version(), *batch.flags, *(f"{file} {digest(file)}" for file in inputs)])
    return CACHE / hashlib.sha256(key.replace(str(ROOT), "").encode()).hexdigest()


def check(batch: Batch, build: Path) -> bool:
    main_file = write_main_file(batch, build)
    entry = cache_entry(batch, main_file)
    if entry and entry.exists():
        return True
    start = time.monotonic()
    command = [CLANG_TIDY, "--quiet", str(main_file), "--", *batch.flags]
    result = subprocess.run(command, cwd=batch.directory, capture_output=True, text=True, check=False)
    clean = result.returncode == 0
    report = "" if clean else result.stdout + result.stderr
    print(f"{report}clang-tidy: {batch.name}: {time.monotonic() - start:.0f} s", flush=True)
    if clean and entry:
        entry.touch()
    return clean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("paths", type=Path, nargs="*", help="check only the source files under these")
    args = parser.parse_args()
    build = args.build.resolve()
    paths = [path.resolve() for path in args.paths] or [ROOT]

    batches = [part for batch in read_batches(build) if (part := narrow(batch, paths)).sources]
    if not batches:
        print("clang-tidy: no compiled source file lies under these paths", file=sys.stderr)
        return 1
    batches.sort(key=lambda batch: len(batch.sources), reverse=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(functools.partial(check, build=build), batches))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
