#!/bin/bash
# A job array: one run for each task. A task that runs out of time requeues itself, and no other.
#SBATCH --array=0-9
#SBATCH --time=4:00:00
#SBATCH --cpus-per-task=8
#SBATCH --signal=B:USR1@300
#SBATCH --requeue --open-mode=append

exec hpcrun start evolve.py --dir "runs/$SLURM_ARRAY_TASK_ID" --seed "$SLURM_ARRAY_TASK_ID" --resume AUTO --requeue
