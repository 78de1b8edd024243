"""A program with a restart file of its own, and files to hide one among."""

import os

# Notes the state that it goes on from, and saves its first argument as the next one when it is told to stop.
SOLVER = """#!/bin/sh
cd $HPCRUN_EVAL_DIR
echo "$1 after $(cat state 2> /dev/null)" >> $WITNESS
trap 'echo $1 > state; exit' TERM
[ -e $LAB/hold ] && echo holding >> $WITNESS
while [ -e $LAB/hold ]; do sleep 0.05; done
[ $1 != busy ]
"""


def write_programs(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"{SOLVER}# {name}\n")
        (folder / name).chmod(0o755)


def starts(lab):
    return [line for line in lab.lines() if line != "holding"]


def fill(folder, count, modified=1):
    folder.mkdir(parents=True)
    for number in range(count):
        (folder / str(number)).touch()
        os.utime(folder / str(number), (modified, modified))
