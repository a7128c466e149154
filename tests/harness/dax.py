"""Shares with a DAX window, and the QEMU that they need."""

import functools
from pathlib import Path

from harness.process import TOP, run
from harness.share import Share
from harness.targets import qemu_text


@functools.cache
def dax_qemu() -> Path:
    return Path(run(TOP / "mk/dax-qemu", timeout=600).strip())


def dax_device(share: Share) -> list[str]:
    """QEMU's arguments, for a share that was given --tag and --dax-window."""
    name = f"fs-{share.tag}"
    shape = "virtio-id=26,num_vqs=2,vq_size=1024,config_size=40"
    return [
        *("-chardev", f"socket,id={name},path={qemu_text(share.socket)}"),
        *("-device", f"vhost-user-test-device-pci,id={name},chardev={name},{shape}"),
    ]
