#!/usr/bin/busybox sh
# shellcheck shell=dash
# Process 1 of the QEMU guest. Each line on the second serial port is a shell script in base64, and
# each response is a line with its exit status and its output, also in base64.
set -e
/usr/bin/busybox mkdir -p /bin /dev /huge /proc /run /sys /tmp /var
/usr/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin
ln -s /run /var/run
mount -t devtmpfs none /dev
mount -t proc none /proc
mount -t sysfs none /sys
mount -t hugetlbfs none /huge

exec 3<>/dev/ttyS1
stty raw -echo <&3
echo 0 >&3
while read -r script <&3; do
    status=0
    # Background processes of an earlier script keep writing to the unlinked file.
    rm -f /run/output
    # BusyBox's shell prefers its built-in ip to iproute2's in PATH.
    { echo 'alias ip=/usr/bin/ip'; echo "$script" | base64 -d; } >/run/script
    sh -e /run/script >/run/output 2>&1 3>&- || status=$?
    echo "$status $(base64 -w0 /run/output)" >&3
done
