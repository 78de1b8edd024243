#!/bin/bash
# What job.condor runs. Set the hpcrun line. Exit code 99 asks HTCondor to start the job again.
export AGAIN=$_CONDOR_SCRATCH_DIR/again
exec >>condor.log 2>&1 # HTCondor would empty its own output file at each start

hpcrun start evolve.py --dir runs/a --resume AUTO --requeue-with 'touch "$AGAIN"' &
hpcrun=$!

# HTCondor signals this shell alone. A signal also ends the first wait, while hpcrun is still saving.
trap 'kill $hpcrun' TERM
wait $hpcrun
wait $hpcrun
code=$?

rm "$AGAIN" 2>/dev/null && exit 99
exit $code
