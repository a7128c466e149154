"""An image that is rewritten in place while it is imported."""

import os
import shutil
import struct

import pytest

from harness.process import run
from harness.targets import MIB, make_file

# pvfsctl starts qemu-img by way of setpriv. The image keeps its times, as under a mapping.
SETPRIV = """#!/bin/sh
cd {folder}
case " $* " in *" {step} "*)
    touch --reference={image} times
    dd if=new of={image} conv=notrunc status=none
    touch --reference=times {image}
esac
exec strace -f -A -o opened -e trace=%file {setpriv} "$@"
"""


@pytest.fixture
def import_changing(daemon, folder, monkeypatch):
    """File `new` is written over the image just before a step of qemu-img."""
    daemon.add_pool(daemon.add_file_bdev("base", make_file(folder / "drive", 64)), cluster_kib=256)
    setpriv, stand_in = shutil.which("setpriv"), folder / "bin/setpriv"
    stand_in.parent.mkdir()
    monkeypatch.setenv("PATH", str(stand_in.parent), prepend=os.pathsep)

    def attempt(image, form, step="convert"):
        stand_in.write_text(SETPRIV.format(folder=folder, image=image, step=step, setpriv=setpriv))
        stand_in.chmod(0o755)
        daemon.ctl("volume", "import", "v", image, f"--format={form}", "--vm=a")

    return attempt


def make_image(path, form, byte):
    run("qemu-img", "create", "-f", form, *["-o", "block_size=1M"] * (form == "vhdx"), path, "4M")
    run("qemu-io", "-f", form, "-c", f"write -P {byte} 1M 1M", path)
    return path


@pytest.mark.parametrize("form", ["raw", "qcow2", "vmdk", "vhdx"])
def test_changed_data_makes_no_volume(daemon, folder, import_changing, form):
    image = make_image(folder / "image", form, 1)
    (folder / "new").write_bytes(image.read_bytes().replace(b"\1" * 4096, b"\2" * 4096, 1))
    with pytest.raises(RuntimeError, match="has changed"):
        import_changing(image, form)
    assert daemon.call("bdev_pvfs_list") == []


def test_a_block_device_is_taken_unless_it_changes(daemon, folder, import_changing, connect):
    device = run("losetup", "--find", "--show", make_image(folder / "image", "qcow2", 1)).strip()
    try:
        (folder / "new").write_bytes((folder / "image").read_bytes()[:-512] + b"\2" * 512)
        with pytest.raises(RuntimeError, match="has changed"):
            import_changing(device, "qcow2")
        assert daemon.call("bdev_pvfs_list") == []
        import_changing(device, "qcow2", step="none")
    finally:
        run("losetup", "--detach", device)
    ring = connect(daemon.wait_until_online("v")).ring
    assert ring.read(2 * MIB - 1024, 1024) == b"\1" * 512 + b"\2" * 512


def name_as_data_file(new, other):
    run("qemu-img", "create", "-f", "qcow2", "-o", f"data_file={other},data_file_raw=on", new, "4M")


def name_as_extent(new, other):
    make_file(other, 4)
    text = 'version=1\nCID=1\nparentCID=ffffffff\ncreateType="monolithicFlat"\n'
    text += f'RW 8192 FLAT "{other}" 0\n'
    header = struct.pack("<4sII16xQQ", b"KDMV", 1, 0, 1, 20)
    new.write_bytes(header.ljust(512, b"\0") + text.encode().ljust(20 * 512, b"\0"))


@pytest.mark.parametrize("step", ["info", "convert"])
@pytest.mark.parametrize(("form", "name"), [("qcow2", name_as_data_file), ("vmdk", name_as_extent)])
def test_a_changed_header_opens_no_other_file(daemon, folder, import_changing, form, name, step):
    image = make_image(folder / "image", form, 1)
    name(folder / "new", folder / "secret")
    with pytest.raises(RuntimeError, match="has changed"):
        import_changing(image, form, step)
    assert daemon.call("bdev_pvfs_list") == []
    opened = (folder / "opened").read_text()
    assert "/fd/" in opened
    assert str(folder / "secret") not in opened
