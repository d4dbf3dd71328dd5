"""Packs scripts/gpu-check and all that it runs into one archive."""

import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_BYTES = 60 << 20
SOURCES = [
    "LICENSE",
    "scripts/gpu-check",
    "scripts/gpu_check.py",
    "scripts/gpu_pack.py",
    "benchmarks/peers/torch_train.py",
]
BINARIES = [
    "bin/troupe",
    "libexec/troupe-compute",
    "lib/troupe/libtroupe_cuda_module.so",
    "tests/gpu-hardware-test",
]
# The C and C++ run times must be the GPU machine's own, since its driver and NVIDIA's libraries use them.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so")
BUNDLED_LIBRARIES = "lib/bundled"


class PackError(Exception):
    pass


def libraries_of(binary: Path) -> dict[str, Path]:
    """The shared libraries that a program or module needs, by the names that it asks for."""
    listing = subprocess.run(["ldd", binary], capture_output=True, text=True, check=True).stdout
    if "not found" in listing:
        raise PackError(f"{binary} needs a library that is missing:\n{listing}")
    found = re.findall(r"^\s*(\S+) => (.+) \(0x", listing, re.M)
    return {name: Path(path) for name, path in found if not SYSTEM_LIBRARY.match(name)}


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def pack(build: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch) / "troupe-gpu-check"
        packed_build = top / "build" / "release"
        for name in SOURCES:
            copy(ROOT / name, top / name)
        for name in BINARIES:
            copy(build / name, packed_build / name)
            subprocess.run(["strip", "--strip-debug", packed_build / name], check=True)
            for library, path in libraries_of(build / name).items():
                copy(path, packed_build / BUNDLED_LIBRARIES / library)
        with tarfile.open(archive, "w:gz", compresslevel=4) as output:
            output.add(top, top.name)
    size = archive.stat().st_size
    if size >= MOST_BYTES:
        raise PackError(f"{archive} is {size >> 20} MiB; it must be under {MOST_BYTES >> 20}")
    print(f"{archive}: {size / (1 << 20):.1f} MiB")
