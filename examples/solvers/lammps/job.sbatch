#!/bin/bash
#SBATCH --time=24:00:00 --ntasks=2
#SBATCH --signal=B:USR1@300 --requeue --open-mode=append

rm -f STOP
exec hpcrun run --dir runs/a --resume AUTO --requeue --ranks "$SLURM_NTASKS" \
    --stop-command 'touch STOP' \
    --restart-command 'lmp -in again.in' \
    --progress-file state.rst \
    --done-when 'test -s DONE' \
    -- lmp -in first.in
