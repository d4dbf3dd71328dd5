#!/usr/bin/env bash
# Checks which Arrow cmake/TroupeArrow.cmake chooses, among stand-ins for an installed and an unpacked one.
set -euo pipefail
# shellcheck source=tests/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
enter_scratch

mkdir -p project/cmake project/.deps/arrow/{include,lib}
cp "$checkout/cmake/TroupeArrow.cmake" project/cmake
touch project/.deps/arrow/pin project/.deps/arrow/lib/lib{arrow,arrow_compute,arrow_acero,parquet}.so.1
cat >project/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.25)
project(Chooser LANGUAGES NONE)
include(cmake/TroupeArrow.cmake)
set(chosen none)
if(TROUPE_ARROW_FOUND)
  set(chosen installed)
  get_target_property(unpacked Arrow::arrow_shared TROUPE_UNPACKED_IN)
  if(unpacked)
    set(chosen unpacked)
  endif()
endif()
file(WRITE "${CMAKE_BINARY_DIR}/chosen" "${chosen}")
END

# add_package PACKAGE LIBRARY: as the real ones do, every package loads Arrow's.
add_package() {
  mkdir -p "prefix/lib/cmake/$1"
  {
    [[ $1 == Arrow ]] || echo 'find_package(Arrow CONFIG)'
    printf 'if(NOT TARGET %s)\n  add_library(%s INTERFACE IMPORTED)\nendif()\n' "$1::$2" "$1::$2"
  } >"prefix/lib/cmake/$1/$1Config.cmake"
  echo 'set(PACKAGE_VERSION 21.0.0)' >"prefix/lib/cmake/$1/$1ConfigVersion.cmake"
}

# chooses WHICH OPTION...
chooses() {
  rm -rf build
  cmake -S project -B build -G Ninja -DCMAKE_PREFIX_PATH="$PWD/prefix" -DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF \
    -DCMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH=OFF -DCMAKE_FIND_USE_CMAKE_ENVIRONMENT_PATH=OFF \
    -DCMAKE_MAKE_PROGRAM="$(command -v ninja)" "${@:2}" >/dev/null
  [[ $(<build/chosen) == "$1" ]] || { echo "line ${BASH_LINENO[0]}: it chose $(<build/chosen), not $1" >&2; exit 1; }
}

chooses unpacked
add_package Arrow arrow_shared
add_package ArrowCompute arrow_compute_shared
add_package Parquet parquet_shared
chooses unpacked
add_package ArrowAcero arrow_acero_shared
chooses installed
mv prefix/lib/cmake/Parquet elsewhere
chooses unpacked
chooses installed -DParquet_DIR="$PWD/elsewhere"
rm project/.deps/arrow/pin
chooses none
