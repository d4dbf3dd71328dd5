"""Builds what scripts/gpu-check runs, and packs it all into one archive."""

import lzma
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 60 << 20
SOURCE_PATTERNS = ["LICENSE", "scripts/gpu-check", "scripts/gpu_check/*.py", "benchmarks/peers/*.py"]
BINARIES = [
    "bin/troupe",
    "libexec/troupe-compute",
    "libexec/troupe-rlhf",
    "lib/troupe/libtroupe_cuda_module.so",
    "tests/gpu-hardware-test",
    "tests/gpu-arrays-test",
    "tests/emulated-pipeline",
    "examples/gpu_pipeline",
]
# These bring no libraries along: the tracer's CUPTI must be that of the GPU machine.
TOOL_PATTERNS = ["tests/libkernel_tracer.so", "tests/stand-ins/*.so", "tests/stand-ins/*.so.*"]
# The C and C++ run times must be the GPU machine's own, since its driver and NVIDIA's libraries use them.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so")
BUNDLED_LIBRARIES = "lib/bundled"
# A quick preset, with a dictionary large enough to find the code that one program shares with the next.
COMPRESSION = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 32 << 20}]


class PackError(Exception):
    pass


def build_programs() -> Path:
    """Returns the build folder. An unpacked archive cannot build, and has no need to."""
    build, script = ROOT / "build/release", ROOT / "scripts/build"
    if script.exists() and subprocess.run([script, "gpu_check_programs"], check=False).returncode != 0:
        raise PackError("the build failed; it needs a CUDA toolkit, 12 or newer, and NCCL's header")
    return build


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
        for source in (file for pattern in SOURCE_PATTERNS for file in ROOT.glob(pattern)):
            copy(source, top / source.relative_to(ROOT))
        tools = [file.relative_to(build) for pattern in TOOL_PATTERNS for file in build.glob(pattern)]
        for binary in [*map(Path, BINARIES), *tools]:
            copy(build / binary, packed_build / binary)
            # A crash's report and the emulator's trace show symbols. The test programs need none.
            unwanted = "--strip-unneeded" if binary.name.endswith("-test") else "--strip-debug"
            subprocess.run(["strip", unwanted, packed_build / binary], check=True)
        for name in [*BINARIES, "tests/stand-ins/libemulated_cuda.so"]:
            for library, path in libraries_of(build / name).items():
                copy(path, packed_build / BUNDLED_LIBRARIES / library)
        subprocess.run(["strip", *(packed_build / BUNDLED_LIBRARIES).iterdir()], check=True)
        with (
            lzma.open(archive, "wb", filters=COMPRESSION) as file,
            tarfile.open(fileobj=file, mode="w") as tar,
        ):
            tar.add(top, top.name)
    size = archive.stat().st_size
    if size >= MOST_BYTES:
        raise PackError(f"{archive} is {size >> 20} MiB; it must be under {MOST_BYTES >> 20}")
    print(f"{archive}: {size / (1 << 20):.1f} MiB")
