#!/usr/bin/env bash
# Configures a project that fetches Troupe from git, with and without the libraries of each part.
# scripts/check-packages also builds it.
set -euo pipefail
# shellcheck source=tests/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
enter_scratch
fail() { cat log >&2; echo "line ${BASH_LINENO[-2]}: $*" >&2; exit 1; }

# Each configuration keeps the options of those before it, as a user's does.
configure() { cmake -S "$checkout/tests/package/fetching" -B build -G Ninja "$@" >log 2>&1; }
# CMake wraps an error's lines.
says() { [[ $(tr -s ' \n' ' ' <log) == *"$1"* ]] || fail "CMake did not say: $1"; }
is_quiet() { if grep -q 'leaves out' log; then fail 'CMake said that it leaves a part out'; fi; }

# builds 'DATASETS TRAIN CLI' OPTION...: each part is ON or OFF, in the project's variables and in its targets.
builds() {
  configure "${@:2}" || fail 'the configuration failed'
  [[ $(<build/parts) == "$1" ]] || fail "the options are $(<build/parts), not $1"
  local target built=()
  for target in troupe_actors troupe_datasets troupe_train troupe_cli; do
    if grep -q "^build $target:" build/build.ninja; then built+=(ON); else built+=(OFF); fi
  done
  [[ ${built[*]} == "ON $1" ]] || fail "the targets are ${built[*]}, not ON $1"
}

# refuses TEXT NAME=VALUE: the configuration fails with TEXT. The option then goes back to AUTO.
refuses() {
  if configure "-D$2"; then fail "$2 was accepted"; fi
  says "$1"
  sed -i "s/^\(${2%=*}:.*\)=.*/\1=AUTO/" build/CMakeCache.txt
}

# The repository lacks the Arrow that scripts/deps unpacks, and this option hides an installed one.
make_repository troupe
no_arrow=-DCMAKE_DISABLE_FIND_PACKAGE_ArrowCompute=ON

# With datasets off, Troupe must not even look for the libraries of the other parts.
builds 'OFF OFF OFF' -DTROUPE_URL="file://$PWD/troupe" -DTROUPE_BUILD_DATASETS=OFF
is_quiet
others='\b(lib)?(arrow|parquet|dnnl|hwy|gloo|cudatoolkit|cmake_cuda|cli11|catch2)'
if grep -iE "$others" build/build.ninja || grep -v '^//' build/CMakeCache.txt | grep -iE "$others"; then exit 1; fi
refuses 'TROUPE_BUILD_TRAIN is ON, but needs TROUPE_BUILD_DATASETS' TROUPE_BUILD_TRAIN=ON

builds 'OFF OFF OFF' -UTROUPE_BUILD_DATASETS "$no_arrow"
says 'Troupe leaves out: Troupe::datasets, Troupe::train, the troupe command.'
says 'Troupe::datasets needs: Apache Arrow'
for option in TROUPE_BUILD_{DATASETS,TRAIN,CLI,TESTS} TROUPE_CUDA; do
  refuses "$option is ON, but Troupe did not find what Troupe::datasets needs: Apache Arrow" "$option=ON"
done

# Troupe's own build leaves nothing out by itself.
if cmake -S troupe -B top-level -G Ninja "$no_arrow" >log 2>&1; then fail 'a top-level build went on without Arrow'; fi
says 'To build without that part, set TROUPE_BUILD_DATASETS to OFF.'

# Arrow arrives, as if by scripts/deps, while two libraries for training are missing.
ln -s "$checkout/.deps" build/_deps/troupe-src/.deps
builds 'ON OFF OFF' -UCMAKE_DISABLE_FIND_PACKAGE_ArrowCompute -DDNNL_LIBRARY=OFF -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON
says 'Troupe leaves out: Troupe::train, the troupe command.'
says 'Troupe::train needs: oneDNN, Highway.'
refuses 'TROUPE_BUILD_TRAIN is ON, but Troupe did not find what Troupe::train needs: oneDNN' TROUPE_BUILD_TRAIN=ON

builds 'ON ON OFF' -UDNNL_LIBRARY -UCMAKE_DISABLE_FIND_PACKAGE_hwy -DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON \
  -DTROUPE_BUILD_TRAIN=ON -DTROUPE_CUDA=OFF
says 'Troupe leaves out: the troupe command.'

builds 'ON ON ON' -UCMAKE_DISABLE_FIND_PACKAGE_CLI11 -UTROUPE_BUILD_TRAIN
is_quiet
if grep -q 'runtime-test' build/build.ninja; then fail "Troupe's tests are built in another project"; fi
