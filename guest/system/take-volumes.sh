#!/bin/sh
# Runs in the initramfs before udev, when no disk is in use yet. A virtio_blk that is built into the
# kernel has had first pick, so this moves its pvfs volumes to our driver.
# initramfs-tools runs this file, and dracut sources it.

pvfs_take_volumes() {
    stock=/sys/bus/virtio/drivers/virtio_blk ours=/sys/bus/virtio/drivers/pvfs

    [ -d $stock ] && modprobe -qb pvfs && [ -d $ours ] || return 0
    modprobe -qb virtio_pci
    for file in "$stock"/*/block/*/serial; do
        serial=""
        [ ! -e "$file" ] || read -r serial <"$file"
        [ "${serial#pvfs-}" != "$serial" ] || continue
        device=${file#"$stock"/}
        device=${device%%/*}
        echo "$device" >$stock/unbind
        echo "$device" >$ours/bind || echo "$device" >$stock/bind
    done
}

[ "${1:-}" = prereqs ] || pvfs_take_volumes
