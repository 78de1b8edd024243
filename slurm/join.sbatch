#!/bin/bash
#SBATCH --time=4:00:00 --cpus-per-task=32 --signal=B:USR1@300 --requeue --open-mode=append
exec hpcrun start evolve.py --dir runs/a --resume AUTO --requeue --join --max-jobs 20
