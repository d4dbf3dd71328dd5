#!/usr/bin/env bash
# Completes command lines through the bash script of the command $1.
set -euo pipefail
troupe=$1
# shellcheck disable=SC1090
source <("$troupe" completion bash)

# expect CHOICES WORD...: the last word is the one under the cursor.
expect() {
  COMP_WORDS=("$troupe" "${@:2}")
  COMP_CWORD=$(($# - 1))
  _troupe "$troupe" "${COMP_WORDS[COMP_CWORD]}"
  [[ ${COMPREPLY[*]} == "$1" ]] || { echo "troupe ${*:2}: got '${COMPREPLY[*]}', not '$1'" >&2; exit 1; }
}

expect 'start state status stop' st
expect --version --v
expect 'delete list logs stack status stop submit' job ''
expect 'export reshard verify' checkpoint ''
expect --follow job logs some-id --f
expect --resume train run.toml --res
expect --json doctor --j
expect --as-text data show --as
expect 'actors nodes objects tasks workers' list ''
expect '' list nodes ''
expect 'cpu cuda' generate model --device ''
expect row generate model --split-mode r
expect '' generate model --prompt ''
expect '' train ''
expect '' job submit -- --
expect '' 'no such; command' ''
if "$troupe" completion tcsh 2>/dev/null; then exit 1; fi
