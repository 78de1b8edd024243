#!/bin/bash
# Several nodes. hpcrun starts a Dask cluster across them with srun, and ends it. For Ray, write --backend ray.
#SBATCH --time=4:00:00
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=8
#SBATCH --signal=B:USR1@300
#SBATCH --requeue --open-mode=append

exec hpcrun start evolve.py --dir runs/a --backend dask --resume AUTO --requeue
