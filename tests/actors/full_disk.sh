#!/usr/bin/env bash
# [STORE-3] Runs the program $1 on a file system of 1 MiB. Exits 77 where one cannot be mounted.
set -euo pipefail

folder=$(mktemp -d)
trap 'rmdir "$folder"' EXIT
private=(unshare --mount --map-root-user)
"${private[@]}" mount -t tmpfs none "$folder" || exit 77

# shellcheck disable=SC2016  # The inner shell expands these.
message=$("${private[@]}" sh -c 'mount -t tmpfs -o size=1m none "$1" && exec "$2" "$1"' sh "$folder" "$1")
echo "$message"
[[ $message == *"cannot spill to $folder"*'No space left on device' ]]
