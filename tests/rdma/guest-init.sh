#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first program. It mounts the host's files, read-only, and runs the script that the
# kernel's command line names in JOB.
/bin/busybox --install -s /bin
mkdir -p /proc /host
mount -t proc proc /proc
while read -r module; do
    insmod "/modules/$module"
done </modules.order
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mkdir /host/dev/shm
mount -t tmpfs scratch /host/dev/shm
ulimit -l unlimited
chroot /host /bin/bash -e "$JOB"
echo "guest: exit status $?"
poweroff -f
