# shellcheck shell=bash
# What the package tests and scripts/check-packages share.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

# enter_scratch: goes to a new folder, which is removed on exit.
enter_scratch() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch" || exit
}

# copy_project FOLDER: puts there what use.sh needs.
copy_project() {
  cp -r "$checkout/tests/package/project" "$checkout/tests/package/use.sh" "$1"
  cp "$checkout/examples/first_program.cpp" "$1/project"
}

# make_repository FOLDER: a git repository whose one commit holds the checkout's sources as they are now.
make_repository() {
  git init --quiet --initial-branch=main "$1"
  echo /.deps >>"$1/.git/info/exclude"  # .gitignore misses it if it is a link.
  git -C "$1" --work-tree="$checkout" add --all
  git -C "$1" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
    commit --quiet --no-verify --message=Sources
  git -C "$1" reset --quiet --hard
}
