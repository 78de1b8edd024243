#!/bin/bash
# One node. Copy this, then set the resources and the last line. It requeues itself until the run is complete.
#SBATCH --time=4:00:00
#SBATCH --cpus-per-task=8
# Warn hpcrun five minutes before the limit. "B:" and "exec" below are what let the warning reach it.
#SBATCH --signal=B:USR1@300
#SBATCH --requeue --open-mode=append

exec hpcrun start evolve.py --dir runs/a --resume AUTO --requeue
