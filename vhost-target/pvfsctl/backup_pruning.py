"""Removing a VM's older backups. At each step, all that are listed can be restored."""

import dataclasses
import fcntl
import shutil
from pathlib import Path

from pvfsctl import qemu_img
from pvfsctl.backup_folder import Backup, VmFolder, backup_name, describe_file
from pvfsctl.devices import sync_with_folder
from pvfsctl.jobs import Progress


def _merge(backup: Backup, index: int, work: Path) -> None:
    """The new image reads as the old one did, so those that build on it stay as they are."""
    volume, draft = backup.volumes[index], work / "merged.qcow2"
    image, label = backup.image_of(volume), f"{backup.path.name}/{volume.name}"
    words = ["-O", "qcow2", qemu_img.qcow2_node(image), str(draft.absolute())]
    qemu_img.convert(f"Merging {label}", volume.size_bytes, Progress(), *words)
    sync_with_folder(draft)
    merged = describe_file(draft, f"Verifying {label}")

    backup.volumes[index] = dataclasses.replace(volume, merged=merged)
    backup.save()
    sync_with_folder(draft.replace(image))
    backup.volumes[index] = dataclasses.replace(volume, image=merged, parent=None, merged=None)
    backup.save()


def prune(folder: VmFolder, keep: int) -> list[int]:
    """Returns those that it has removed. It removes none unless all that stay are sound."""
    with folder.writing() as work, folder.lock(".reading", fcntl.LOCK_EX):
        numbers = folder.numbers()
        if not (old := numbers[:-keep]):
            return []
        kept = [folder.backup(number) for number in numbers[-keep:]]
        for backup in kept:
            for volume in backup.volumes:
                folder.verify_volume(backup, volume)
        for backup in kept:
            for index, volume in enumerate(backup.volumes):
                if volume.parent and volume.parent["backup"] in old:
                    _merge(backup, index, work)
        for name in map(backup_name, reversed(old)):
            (folder.path / name).rename(work / name)
            sync_with_folder(folder.path / ".writing")
            shutil.rmtree(work / name)
        return old
