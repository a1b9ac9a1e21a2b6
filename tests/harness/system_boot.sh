#!/bin/sh
# Process 1 of a SystemdContainer, in new namespaces. Mounts overlays of the host's /usr, /etc and
# /var, whose upper layers are in the directory $1. All of its processes run in the cgroup $2.
set -eu
disk=$1 cgroup=$2
echo 0 >"$cgroup/cgroup.procs"

mkdir -p "$disk/mounted"
mount -t tmpfs -o mode=755 root "$disk/mounted"
cd "$disk/mounted"
mkdir dev old proc root run sys tmp
chmod 1777 tmp
for tree in etc usr var; do
    mkdir -p "$tree" "$disk/$tree" "$disk/$tree.work"
    mount -t overlay -o "lowerdir=/$tree,upperdir=$disk/$tree,workdir=$disk/$tree.work" overlay "$tree"
done
for link in /bin /sbin /lib*; do
    ln -s "usr$link" ".$link"
done
mount --bind "$disk/home" root

# Only the network sysctls are writable in the container.
mount -t sysfs -o ro sysfs sys
mount -t proc proc proc
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys

mount -t tmpfs -o mode=755 dev dev
mkdir dev/net dev/pts
mknod -m 666 dev/net/tun c 10 200
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

pivot_root . old
umount --lazy /old

# On the first boot, removes the host's services so that they do not start in the container.
if [ ! -e /etc/booted-before ]; then
    rm -rf /etc/systemd/system/* /usr/lib/systemd/system/*.wants /usr/lib/systemd/system-generators \
        /usr/sbin/policy-rc.d /etc/sprat /var/lib/sprat /var/lib/apt/lists/* /var/lib/man-db/auto-update \
        /var/log/journal /etc/machine-id
    # systemd fills in an empty machine-id without running its first-boot setup.
    : >/etc/machine-id
    mkdir /etc/systemd/system/sysinit.target.wants
    ln -s /usr/lib/systemd/system/systemd-journald.service /etc/systemd/system/sysinit.target.wants
    printf '#!/bin/sh\nexec "$@"\n' | install /proc/self/fd/0 /usr/local/bin/sudo
    touch /etc/booted-before
fi

exec unshare --cgroup sh -ec '
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    exec setpriv --bounding-set=-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog,-audit_control,-audit_read \
        env -i container=other /usr/lib/systemd/systemd --unit=multi-user.target'
