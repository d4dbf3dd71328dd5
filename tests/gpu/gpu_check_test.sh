#!/usr/bin/env bash
# Packs scripts/gpu-check, unpacks it elsewhere, and rehearses every step on two emulated GPUs.
#
#   gpu_check_test.sh BUILD_FOLDER
set -euo pipefail
build=$1
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() { echo "FAILED: $*" >&2; exit 1; }

"$root/scripts/gpu-check" --build "$build" --pack check.tar.xz
tar -xf check.tar.xz
packed=$scratch/troupe-gpu-check/build/release

# Everything but the C and C++ run times must come from the archive.
for program in bin/troupe libexec/troupe-{compute,rlhf} tests/gpu-hardware-test \
  lib/troupe/libtroupe_cuda_module.so; do
  outside=$(LD_LIBRARY_PATH=$packed/lib/bundled ldd "$packed/$program" | grep ' => ' | grep -vF "$packed" |
    grep -vE '^\s*(/.*ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so' || true)
  [[ -z $outside ]] || fail "$program needs libraries from outside the archive: $outside"
done

unset CUDA_VISIBLE_DEVICES STAND_IN_GPUS
check=troupe-gpu-check/scripts/gpu-check
if LD_LIBRARY_PATH=$packed/tests/stand-ins "$check" --logs none; then fail 'the check passed without a GPU'; fi
grep -q 'there is no GPU' none/summary.txt || fail 'the check did not say that there is no GPU'
grep -qF "$packed/lib/troupe/libtroupe_cuda_module.so" none/log.txt || fail 'the packed module did not load'

# Without site packages there is no PyTorch, so its steps are skipped on every machine.
printf '#!/bin/sh\nexec python3 -S "$@"\n' >bare-python
chmod +x bare-python
PYTHON=./bare-python "$check" --rehearse --logs rehearsal
grep -qx 'skipped: speed-gpt2 speed-llama \(profile \)\?libraries decode-1 decode-64 full-size sanitizer' \
  rehearsal/summary.txt ||
  fail 'other steps were skipped than those that need PyTorch, CUPTI or a GPU'
grep -q 'ZeRO 1 on two GPUs: within' rehearsal/summary.txt || fail 'the check did not use both GPUs'
[[ $(grep -cE 'Troupe: [0-9,]+ tokens/s, [0-9.]+ ms a pass, [0-9.]+% of' rehearsal/summary.txt) == 2 ]] ||
  fail 'the check did not time decoding, for one request and for several'
if [[ -f $packed/tests/libkernel_tracer.so ]]; then
  grep -qE ' 1\.0  cross_entropy_kernel' rehearsal/kernels.txt || fail 'the profile does not count whole steps'
fi
