#!/bin/bash
# A dracut module. It puts the driver in the initramfs, so that it gets the root disk before
# virtio_blk does.
# shellcheck disable=SC2154 # dracut sets moddir

installkernel() {
    # With a root disk on pvfs, a host-only image would lack the driver that a volume falls back to.
    hostonly='' instmods pvfs virtio_blk virtio_pci
}

install() {
    inst_multiple -o /usr/lib/modprobe.d/pvfs.conf /etc/modprobe.d/pvfs*.conf
    inst_hook pre-udev 90 "$moddir/take-volumes.sh"
}
