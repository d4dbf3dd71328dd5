# Completes troupe's commands and options in bash, and otherwise file names.
_troupe() {
  local name
  COMPREPLY=()
  while IFS=$'\t' read -r name _; do
    COMPREPLY+=("$name")
  done < <("${1/#\~\//$HOME/}" completion --line "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null)
}
complete -o bashdefault -o default -F _troupe troupe
