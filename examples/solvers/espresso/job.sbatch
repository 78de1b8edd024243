#!/bin/bash
#SBATCH --time=24:00:00 --ntasks=2
#SBATCH --signal=B:USR1@600 --requeue --open-mode=append

sed "s/from_scratch/restart/" first.in > again.in
rm -f si.EXIT
exec hpcrun run --dir runs/a --resume AUTO --requeue --ranks "$SLURM_NTASKS" --margin 60s \
    --stop-command 'touch si.EXIT' \
    --restart-command 'pw.x -in again.in' \
    --progress-file 'out/si.restart*' --progress-file out/si.bfgs \
    --unfinished-codes 2 \
    -- pw.x -in first.in
