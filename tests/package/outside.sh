#!/usr/bin/env bash
# Installs the build in $1, then builds and runs a user's programs against the package, outside the checkout.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset TROUPE_ADDRESS

cmake --install "$1" --prefix "$scratch/installed" >/dev/null
mv "$scratch/installed" "$scratch/moved"
cp -r "$here/project" "$scratch/project"
cp "$here/../../examples/first_program.cpp" "$scratch/project"
cd "$scratch"
cmake -S project -B build -G Ninja -DCMAKE_PREFIX_PATH="$scratch/moved" >/dev/null
cmake --build build

[[ $(build/first_program) == 9 ]]
if ldd build/first_program moved/bin/troupe | grep -E 'arrow|dnnl|cuda'; then exit 1; fi

cat >run.toml <<'TOML'
model = { architecture = "gpt2", layers = 1, heads = 2, width = 16, context = 16, vocabulary = 256 }
data = { train = "project/trainer.cpp" }
run = { steps = 3, batch = 2, workers = 2 }
TOML
build/trainer run.toml
moved/bin/troupe train run.toml --set run.output=by-command
[[ $(wc -l <by-command/metrics.jsonl) == 3 ]]
