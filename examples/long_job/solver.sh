#!/bin/sh
# A stand-in for a simulation code. It writes a restart file on SIGTERM and every tenth step, and goes on from it.
step=0 x=1
[ -e restart.dat ] && read -r step x < restart.dat
save() { echo "$step $x" > restart.new && mv restart.new restart.dat; }
trap 'stop=yes' TERM
while [ "$step" -lt 60 ]; do
    sleep 0.05
    step=$((step + 1)) x=$((x * 48271 % 2147483647))
    [ $((step % 10)) = 0 ] || [ "$stop" ] && save
    [ "$stop" ] && exit 0
done
echo "RESULT $x"
