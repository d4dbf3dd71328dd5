#!/usr/bin/env bash
# Runs a command that may mount file systems, which nobody else sees. Exits 77 where that is not allowed.
set -euo pipefail

private=(unshare --mount --map-root-user)
"${private[@]}" mount -t tmpfs none "${TMPDIR:-/tmp}" || exit 77
exec "${private[@]}" env OWN_MOUNTS=1 "$@"
