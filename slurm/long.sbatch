#!/bin/bash
# One long training or simulation. It requeues itself until the script has ended.
#SBATCH --time=24:00:00
#SBATCH --cpus-per-task=8
#SBATCH --requeue --open-mode=append

# hpcrun knows when the job ends, and stops the script at the last checkpoint that fits.
# --cpus-per-eval gives the script's maths libraries all of the job's CPUs.
exec hpcrun start train.py --dir runs/a --resume AUTO --requeue --cpus-per-eval "$SLURM_CPUS_PER_TASK"
