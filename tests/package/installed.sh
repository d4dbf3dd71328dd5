#!/usr/bin/env bash
# Installs the build in $1, moves the installation, and uses it from outside the checkout.
set -euo pipefail
# shellcheck source=tests/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
enter_scratch

cmake --install "$1" --prefix "$PWD/installed" >/dev/null
mv installed moved
if grep -rF -e "$checkout" -e "$1" -e "$PWD/installed" moved/lib*/cmake; then exit 1; fi
if readelf --dynamic moved/bin/* moved/libexec/* | grep -F "$checkout"; then exit 1; fi
copy_project .
./use.sh "$PWD/moved"
