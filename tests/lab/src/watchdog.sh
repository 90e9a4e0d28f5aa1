#!/bin/sh
# Waits for standard input to close, ends the process groups listed in $1/groups, and removes $1.
# Each file there is named after a group, and holds the signal that stops it.
cat >/dev/null
cd "$1/groups" || exit
for group in [0-9]*; do
    kill "-$(cat "$group")" "-$group"
done
for group in [0-9]*; do
    for _ in $(seq 50); do
        kill -0 "-$group" || continue 2
        sleep 0.1
    done
    kill -9 "-$group"
done
cd /
rm -rf "$1" || { sleep 1 && chmod -R u+rwx "$1" && rm -rf "$1"; }
