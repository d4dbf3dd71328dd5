#!/usr/bin/env bash
# Runs scripts/demo on made-up machines, in a copy of the checkout whose scripts/build only logs its targets.
#
#   demo_test.sh BUILD_FOLDER
set -euo pipefail
build=$1
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() { echo "FAILED: $*" >&2; cat errors >&2; exit 1; }
expect() { grep -qF -- "$1" errors || fail "the demo did not say: $1"; }

mkdir -p scripts examples build/release
cp "$root/scripts/demo" scripts/
cp "$root/examples/demo.toml" examples/
ln -s "$build/bin" build/release/
echo 'build troupe_cuda_module: phony' >build/release/build.ninja
printf '#!/bin/sh\necho "$@" >>built\n' >scripts/build
chmod +x scripts/build
seq 500 >text.txt

unset CUDA_VISIBLE_DEVICES STAND_IN_GPUS TROUPE_ADDRESS
export LD_LIBRARY_PATH=$build/tests/stand-ins TROUPE_CUDA_MODULE=$build/tests/stand-ins/libemulated_cuda.so
demo() {
  rm -f built
  scripts/demo text.txt --set run.steps=2 --set optimizer.warmup_steps=0 --set run.batch=2 \
    --set model.layers=1 --set model.heads=1 --set model.width=8 --set model.context=4 "$@" >output 2>errors
}

demo || fail 'the demo failed without a GPU'
expect 'training on the CPU'
expect '2 workers'
grep -q '^The ' output || fail 'the demo printed no sample'
[[ $(<built) == 'troupe_launcher troupe_compute_program' ]] || fail "without a GPU the demo built: $(<built)"

cp runs/demo/metrics.jsonl last.jsonl
if demo --set run.stesp=3; then fail 'a misspelt setting was accepted'; fi
expect stesp
cmp runs/demo/metrics.jsonl last.jsonl || fail 'a misspelt setting cost the last run'
[[ $(ls runs) == demo ]] || fail "the demo left behind: $(ls runs)"

STAND_IN_GPUS=h TROUPE_CUDA_MODULE=/missing.so demo || fail 'the demo failed beside a GPU that it cannot use'
expect 'the GPU (Made-up GPU) cannot be used'
expect /missing.so
expect 'training on the CPU'

STAND_IN_GPUS=h demo --set run.device=cpu || fail 'the demo failed when it was kept off the GPU'
expect 'training on the CPU'
! grep -q cuda built || fail 'the demo built the CUDA module for a run on the CPU'

STAND_IN_GPUS=h demo --set run.workers=2 || fail 'the demo failed with more workers than GPUs'
expect '2 workers need a GPU each, and this machine has 1'
expect 'training on the CPU'

if [[ -f $TROUPE_CUDA_MODULE ]]; then
  STAND_IN_GPUS=h demo || fail 'the demo failed on a GPU'
  expect 'training on the GPU (Made-up GPU) in bf16'
  grep -q '^Training .*1 worker .*, in bf16$' errors || fail 'the trainer did not report bf16 on one worker'
  ! grep -q 'On a CPU' errors || fail 'the demo trained on the CPU'
  grep -qx troupe_cuda_module built || fail 'the demo did not build the CUDA module for a GPU'
fi
