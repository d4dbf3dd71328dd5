# Completes troupe's commands and options in fish, and otherwise file names.
function __troupe_choices
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    $words[1] completion --line $words[2..] "$typed" 2>/dev/null
end
complete --command troupe --condition '__troupe_choices | string length --quiet' --no-files --arguments '(__troupe_choices)'
