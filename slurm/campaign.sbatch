#!/bin/bash
# A table of MPI runs of mixed sizes, packed onto all the job's nodes. It requeues itself until every row is done.
#SBATCH --time=24:00:00
#SBATCH --nodes=2 --ntasks-per-node=32
#SBATCH --signal=B:USR1@300
#SBATCH --requeue --open-mode=append

# If your site's srun needs --mpi=pmix or --mpi=pmi2 for your MPI, say so here.
# export SLURM_MPI_TYPE=pmix
exec hpcrun sweep --dir runs/a --resume AUTO --requeue \
    --params rows.txt --ranks '{ranks}' --template heat.in --chdir --metric heat -- ./heat
