#compdef troupe
# Completes troupe's commands and options in zsh, and otherwise file names.
_troupe() {
  local -a choices=(${(f)"$(${~words[1]} completion --line "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
  choices=("${(@)choices/$'\t'/:}")
  if (($#choices)); then _describe troupe choices; else _files; fi
}
if [[ $funcstack[1] == _troupe ]]; then _troupe "$@"; else compdef _troupe troupe; fi
