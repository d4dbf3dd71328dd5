#!/usr/bin/env bash
# Packs scripts/gpu-check, unpacks it elsewhere, and runs it on two emulated GPUs.
#
#   gpu_check_test.sh BUILD_FOLDER
set -euo pipefail
build=$1
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() { echo "FAILED: $*" >&2; exit 1; }

"$root/scripts/gpu-check" --build "$build" --pack check.tar.gz
tar -xzf check.tar.gz
packed=$scratch/troupe-gpu-check/build/release

# Everything but the C and C++ run times must come from the archive.
for program in bin/troupe libexec/troupe-compute tests/gpu-hardware-test lib/troupe/libtroupe_cuda_module.so; do
  outside=$(LD_LIBRARY_PATH=$packed/lib/bundled ldd "$packed/$program" | grep ' => ' | grep -vF "$packed" |
    grep -vE '^\s*(/.*ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so' || true)
  [[ -z $outside ]] || fail "$program needs libraries from outside the archive: $outside"
done

unset CUDA_VISIBLE_DEVICES STAND_IN_GPUS
export LD_LIBRARY_PATH=$build/tests/stand-ins
if troupe-gpu-check/scripts/gpu-check --logs none >/dev/null; then fail 'the check passed without a GPU'; fi
grep -q 'FAILED .*no GPU' none/summary.txt || fail 'the check did not say that there is no GPU'
grep -qF "$packed/lib/troupe/libtroupe_cuda_module.so" none/doctor.out || fail 'the packed module did not load'

STAND_IN_GPUS=hh TROUPE_CUDA_MODULE=$build/tests/stand-ins/libemulated_cuda.so \
  troupe-gpu-check/scripts/gpu-check --only parity nccl --logs emulated
grep -q 'passed .*two GPUs are within' emulated/summary.txt || fail 'the check did not use both GPUs'
