#!/bin/sh
# Pid 1 of a node, in new namespaces. The caller sets LAB, NODE, CLUSTER, LAYERS, PROJECT, SITE, BINDS, COMPILED and GPUS.
set -eu
mount() { command mount -n "$@"; }

echo "${NODE%%.*}" >/proc/sys/kernel/hostname
python3 -Sc 'import fcntl, socket; fcntl.ioctl(socket.socket(), 0x8914, b"lo".ljust(16, b"\0") + b"\x41".ljust(24, b"\0"))' # lo up
mount -t tmpfs -o mode=755 run /run
cd /run
mkdir -p lab project site usr dev sshd lock/lxc etc/up etc/work
mount --bind "$LAB" lab
mount --bind -o ro "$PROJECT" project
mount --bind -o ro "$SITE" site
[ -z "$COMPILED" ] || { mkdir -p compiled "$COMPILED" && mount --bind "$COMPILED" compiled; }
echo "$BINDS" | while read -r directory; do
    [ -z "$directory" ] || { mkdir -p "bound$directory" && mount --bind -o ro "$directory" "bound$directory"; }
done
mount -t sysfs sys /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /sys/fs/cgroup/init.scope # LXC builds beside pid 1's cgroup only if it has this name
echo 0 >/sys/fs/cgroup/init.scope/cgroup.procs

mount --rbind /usr usr
mount -t overlay -o "ro,lowerdir=$LAYERS:/usr" usr /usr
for below in $(awk '$5 ~ "^/run/usr/" { print substr($5, 5) }' /proc/self/mountinfo); do
    mount --bind "/run$below" "$below" # an overlay hides mounts, such as a real driver's
done
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/up,workdir=/run/etc/work etc /etc
printf '%s\n' root:x:0:0::/root:/bin/bash sshd:x:105:65534::/run/sshd:/usr/sbin/nologin >/etc/passwd
echo 'root:*:19000:0:99999:7:::' >/etc/shadow
echo root:100000:65536 | tee /etc/subuid >/etc/subgid

mount -t tmpfs -o mode=755 dev dev
for device in null zero full random urandom tty; do cp -a "/dev/$device" dev/; done
mknod -m 666 dev/fuse c 10 229
mkdir dev/pts dev/shm
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
if [ "$GPUS" = real ]; then
    cp -aL /dev/nvidia* dev/
    mknod -m 400 dev/kmsg c 1 11
else
    mkdir -p dev/.gpu/proc dev/.gpu/fault dev/.gpu/born dev/.gpu/tree/dev
    for minor in $(seq 0 $((GPUS - 1))); do
        mknod -m 666 "dev/nvidia$minor" c 195 "$minor"
        : >"dev/.gpu/$minor"
        echo mapped >"dev/.gpu/tree/dev/nvidia$minor"
    done
    truncate -s 8M dev/.gpu/tree/dev/nvidiactl
    chmod -R a+rwX dev/.gpu
    mknod -m 666 dev/nvidiactl c 195 255
    mknod -m 666 dev/nvidia-uvm c 239 0
    mount -t proc proc dev/.gpu/proc # tells a holder its pid on the node
fi
mount --rbind dev /dev
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts

for directory in /var/log /var/lib; do mount -t tmpfs -o mode=755 tmpfs $directory; done
if [ "$GPUS" != real ]; then # with a real card, Ansible itself runs here and may live in one of these
    for directory in /root /tmp /var/tmp; do mount -t tmpfs tmpfs $directory; done
fi
mkdir -p /var/lib/lxc /var/lib/vz/snippets /var/log/pve/tasks /etc/pve
mount --bind "/run/lab/nodes/$NODE/pve" /etc/pve
mount --bind "/run/lab/clusters/$CLUSTER/nodes" /etc/pve/nodes
echo up
cd /
exec tini -- sleep infinity </dev/null >/dev/null 2>&1
