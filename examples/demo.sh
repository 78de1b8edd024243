#!/bin/sh
# A run that meets its time limit, drains, resumes and finishes.
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT
cp "$(dirname "$0")/evolve.py" "$scratch" && cd "$scratch" || exit
show() { printf '\n$ %s\n' "$*" && "$@"; }

show hpcrun start evolve.py --dir run --workers 2 --walltime 6s
[ $? -eq 75 ] || exit 1
show hpcrun resume run --workers 3 && show hpcrun status run
