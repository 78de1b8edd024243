#!/bin/bash
# Flux. Copy this, then set the resources and the last line. Submit with: flux batch job.flux
# It submits itself again until the run is complete. Without --parent the next job would end with this one.
# flux: --nslots=1 --cores-per-slot=8
# flux: --time-limit=4h

exec hpcrun start evolve.py --dir runs/a --resume AUTO --requeue-with 'flux --parent batch job.flux'
