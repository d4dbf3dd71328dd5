#!/usr/bin/env bash
# Packs the build in $1 as a .deb. Each library that its CMake package links must come from a package that it
# depends on, and each that its programs load must come with the tarball's list too.
set -euo pipefail
command -v dpkg-shlibdeps >/dev/null || exit 77
# shellcheck source=tests/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
enter_scratch
fail() { echo "$*" >&2; exit 1; }

cpack -G DEB -D CPACK_DEBIAN_COMPRESSION_TYPE=zstd --config "$1/CPackConfig.cmake" -B . >/dev/null
dpkg-deb --extract ./*.deb root
[[ $(root/usr/bin/troupe --version) == "troupe $(dpkg-deb --field ./*.deb Version)" ]]
[[ -f root/usr/share/bash-completion/completions/troupe ]]

dpkg-deb --field ./*.deb Depends | tr ',' '\n' | awk '{ print $1 }' >depends
grep -qx libc6 depends || fail 'the shared libraries are not among the dependencies'
grep -ohE '/usr/lib/[^;>"]+\.(so|a)\b' root/usr/lib*/cmake/Troupe/TroupeTargets*.cmake | sort -u >linked
while read -r library; do
  owner=$(dpkg-query --search "$library" | cut -d: -f1)
  grep -qxF "$owner" depends || fail "add $owner, for $library, to cmake/TroupeCPack.cmake"
done <linked

{ cat root/usr/share/doc/Troupe/debian-packages.txt; echo g++; } |
  xargs apt-cache depends --installed --recurse --important | grep -v '^ ' >brought
if grep -vxFf brought depends; then fail 'add these to the list for the tarball in cmake/TroupeCPack.cmake'; fi
