#!/bin/bash
# A training on several ranks, which requeues itself until it has ended: sbatch ranks.sbatch
#SBATCH --time=24:00:00
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=8 --gpus-per-node=4
#SBATCH --signal=B:USR1@300 --requeue --open-mode=append

# One rank for each GPU. --cpus-per-eval gives each rank's maths libraries their threads.
exec hpcrun start train.py --dir runs/a --resume AUTO --requeue --script-ranks 8 --cpus-per-eval 2
