#!/usr/bin/env bash
# Uses the Troupe that is installed in $1 as a newcomer would: trains with the command, runs a job, and builds
# two programs with find_package. It works in the current folder, which holds a copy of project/.
set -euo pipefail
prefix=$1
unset TROUPE_ADDRESS TROUPE_TOKEN
export PATH=$prefix/bin:$PATH TROUPE_HOME=$PWD/home

cmake -S project -B build -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-2}"
[[ $(build/first_program) == 9 ]]
if ldd build/first_program "$prefix/bin/troupe" | grep -E 'arrow|dnnl|cuda'; then exit 1; fi

cat >run.toml <<'TOML'
model = { architecture = "gpt2", layers = 1, heads = 2, width = 16, context = 16, vocabulary = 256 }
data = { train = "project/trainer.cpp" }
run = { steps = 3, batch = 2, workers = 2 }
TOML
build/trainer run.toml
troupe train run.toml --set run.output=by-command
[[ $(wc -l <by-command/metrics.jsonl) == 3 ]]

troupe start --head --port 0 --http-port 0 >/dev/null
trap 'troupe stop' EXIT
[[ $(troupe job submit -- "$PWD/build/first_program") == 9 ]]
