#!/bin/sh
# A stand-in for a training program: train.sh RATE. It saves on SIGTERM, and goes on from there.
saved=$HPCRUN_EVAL_DIR/epoch
epoch=$(cat "$saved" 2>/dev/null || echo 0)
trap 'echo $epoch > "$saved"; exit 0' TERM
while [ "$epoch" -lt 10 ]; do
    sleep "${EPOCH_SECONDS:-0.01}"
    echo "epoch=$((epoch + 1)) loss=$(awk "BEGIN { print (1 - $1) ^ ($epoch + 1) }")"
    epoch=$((epoch + 1))
done
