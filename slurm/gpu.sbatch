#!/bin/bash
# A GPU node: four evaluations at a time, each with one GPU and four CPUs of its own.
#SBATCH --time=4:00:00
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=16
#SBATCH --signal=B:USR1@300
#SBATCH --requeue --open-mode=append

exec hpcrun start evolve.py --dir runs/a --gpus-per-eval 1 --cpus-per-eval 4 --resume AUTO --requeue
