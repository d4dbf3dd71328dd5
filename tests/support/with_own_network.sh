#!/usr/bin/env bash
# Runs a command in a network of its own, where 192.0.2.0/24 is local. Exits 77 where that is not allowed.
set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin
private=(unshare --net --map-root-user)
"${private[@]}" ip link set lo up || exit 77
exec "${private[@]}" sh -c 'ip link set lo up && ip address add 192.0.2.1/24 dev lo && exec "$@"' sh "$@"
