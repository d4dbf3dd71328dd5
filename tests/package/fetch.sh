#!/usr/bin/env bash
# Configures a project that fetches Troupe's tasks and actors from git. It must not even look for the
# libraries of the other parts. scripts/check-packages also builds it.
set -euo pipefail
# shellcheck source=tests/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
enter_scratch

make_repository troupe
cmake -S "$checkout/tests/package/fetching" -B build -G Ninja -DTROUPE_URL="file://$PWD/troupe" >/dev/null
grep -q 'libtroupe_actors\.a' build/build.ninja
others='\b(lib)?(arrow|parquet|dnnl|hwy|gloo|cudatoolkit|cmake_cuda|cli11|catch2)'
if grep -iE "$others" build/build.ninja || grep -v '^//' build/CMakeCache.txt | grep -iE "$others"; then exit 1; fi

if cmake -DTROUPE_BUILD_TRAIN=ON build >/dev/null 2>refusal; then exit 1; fi
grep -q 'needs TROUPE_BUILD_DATASETS' refusal
