"""An import gives a whole volume with the image's data, or no volume at all."""

import gzip
import lzma
import random
import re
import signal
import subprocess
import tarfile

import click
import pytest

from harness.process import BUILD, run
from harness.targets import MIB, RpcError, make_file
from pvfsctl.image_checks import checked

# Partly compressible, with a hole.
CONTENT = random.Random(1).randbytes(MIB // 4).hex().encode() + bytes(MIB) + b"tail" * (MIB // 8)

VARIETIES = {
    "qcow2": ("qcow2",),
    "qcow2 of 2006": ("qcow2", "-o", "compat=0.10,cluster_size=4096"),
    "qcow2 with subclusters": ("qcow2", "-o", "extended_l2=on"),
    "qcow2 with deflate": ("qcow2", "-c"),
    "qcow2 with zstd": ("qcow2", "-c", "-o", "compression_type=zstd"),
    "vmdk": ("vmdk",),
    "vmdk as a stream": ("vmdk", "-o", "subformat=streamOptimized"),
    "vhdx": ("vhdx", "-o", "block_size=1M"),
}


def make_image(folder, form, *options):
    (folder / "raw").write_bytes(CONTENT)
    run("qemu-img", "convert", "-f", "raw", "-O", form, *options, folder / "raw", folder / "image")
    return folder / "image"


def checked_size(path, form, force):
    with checked(path, form, force) as image:
        return image.size


def refusal(path, form):
    with pytest.raises(click.ClickException) as refused:
        checked_size(path, form, force=False)
    return refused.value.message


@pytest.mark.parametrize("variety", ["qcow2 with deflate", "vmdk", "vmdk as a stream", "vhdx"])
def test_formats(daemon, pool_file, folder, connect, variety):
    form, *options = VARIETIES[variety]
    words = ["disk", make_image(folder, form, *options), f"--format={form.upper()}", "--vm=vm"]
    path = daemon.ctl("volume", "import", *words).strip()
    assert connect(path).ring.read(0, len(CONTENT)) == CONTENT
    assert [file.name for file in (daemon.run_dir / "vhost").iterdir()] == ["disk.sock"]


@pytest.mark.parametrize("variety", VARIETIES)
def test_no_cut_gives_wrong_data(folder, variety):
    """A cut must be refused, by our checks or as qemu-img copies, unless it took only padding."""
    form, *options = VARIETIES[variety]
    image = make_image(folder, form, *options)
    whole, rng, refused = image.read_bytes(), random.Random(variety), 0
    assert checked_size(image, form, force=False) == len(CONTENT)

    end = len(whole.rstrip(b"\0"))
    for size in [end - 1, end - 9, end - 600, *(rng.randrange(len(whole)) for _ in range(12))]:
        image.write_bytes(whole[:size])
        try:
            checked_size(image, form, force=False)
            run("qemu-img", "convert", "-f", form, "-O", "raw", image, folder / "copy")
        except (click.ClickException, RuntimeError):
            refused += 1
        else:
            assert (folder / "copy").read_bytes() == CONTENT, size
    assert refused >= 10


def test_a_cut_in_the_last_block_of_a_large_vhdx(folder):
    image = folder / "image"
    run("qemu-img", "create", "-f", "vhdx", "-o", "block_size=1M,block_state_zero=on", image, "5G")
    run("qemu-io", "-f", "vhdx", "-c", f"write -P 7 {5 * 1024 - 1}M 1M", image)
    assert checked_size(image, "vhdx", force=False) == 5 << 30
    run("truncate", "--size=-4096", image)
    assert "was cut short" in refusal(image, "vhdx")


@pytest.mark.parametrize("form", ["qcow2", "vmdk", "vhdx"])
def test_damaged_headers_and_tables_are_refused_or_taken_but_never_crash(folder, form):
    image, rng = make_image(folder, form), random.Random(form)
    whole = image.read_bytes()
    structure = [at for at, byte in enumerate(whole[: whole.index(CONTENT[:64])]) if byte][:300]
    refused = 0
    for _ in range(25):
        damaged = bytearray(whole)
        for at in rng.sample(structure, 3):
            damaged[max(at - rng.randrange(4), 0)] = rng.choice([0, 1, 0x80, 0xFF])
        image.write_bytes(damaged)
        try:
            checked_size(image, form, force=False)
        except click.ClickException:
            refused += 1
    assert refused


def test_a_qcow2_need_not_fill_its_last_sector(folder):
    image = make_image(folder, "qcow2", "-c")
    whole = image.read_bytes()
    image.write_bytes(whole[: len(whole.rstrip(b"\0")) + 2])
    assert image.stat().st_size < len(whole)
    assert checked_size(image, "qcow2", force=False) == len(CONTENT)


@pytest.mark.parametrize("content", ["gpt", "dos", "ext4", "xfs"])
def test_a_raw_image_that_was_cut_short(folder, content):
    image = make_file(folder / "image", 320)
    if content in ("gpt", "dos"):
        run("sh", "-c", 'printf ",8M\n,\n" | sfdisk --label "$0" "$1"', content, image)
    else:
        run(f"mkfs.{content}", "-q", image)
    assert checked_size(image, "raw", force=False) == 320 * MIB
    run("truncate", "--size=300M", image)
    assert re.search(
        "was cut short: it has 314572800 bytes, and its (last partition|file system)",
        refusal(image, "raw"),
    )
    assert checked_size(image, "raw", force=True) == 300 * MIB


# How each is made in file $0, its sector size by default, and whether it can have the other.
LAYOUTS = {
    "GPT": ("echo , | sfdisk --label gpt $0", 512, False),
    "GPT of large sectors": ("echo , | sfdisk --sector-size 4096 --label gpt $0", 4096, False),
    "MBR": ("echo , | sfdisk --label dos $0", 512, False),
    "ext4 of small blocks": ("mkfs.ext4 -b 1024 $0", 512, False),
    "ext4": ("mkfs.ext4 -b 4096 $0", None, True),
    "XFS": ("mkfs.xfs -s size=512 $0", 512, False),
    "XFS of large sectors": ("mkfs.xfs -s size=4096 $0", None, True),
    "unknown": ("true", 512, True),
}


def make_disk(folder, layout, form="raw", mib=8):
    raw = make_file(folder / "raw", mib)
    run("sh", "-c", LAYOUTS[layout][0], raw)
    if form == "raw":
        return raw
    run("qemu-img", "convert", "-f", "raw", "-O", form, raw, folder / form)
    return folder / form


@pytest.mark.parametrize(
    ("layout", "form"),
    [
        *((layout, "raw") for layout in LAYOUTS),
        *(("GPT of large sectors", form) for form in ("qcow2", "vmdk", "vhdx")),
    ],
)
def test_the_sector_size_that_an_image_needs(folder, layout, form):
    _, default, takes_both = LAYOUTS[layout]
    path = make_disk(folder, layout, form, 300 if "XFS" in layout else 8)
    with checked(path, form, force=False) as image:
        assert image.sector_size(None, force=False) == default
        for wanted in (512, 4096):
            if takes_both or wanted == default:
                assert image.sector_size(wanted, force=False) == wanted
            else:
                with pytest.raises(click.ClickException, match=f"holds .*{layout[:3]}.* {wanted}:"):
                    image.sector_size(wanted, force=False)


def test_an_imports_sector_size_need_not_be_its_drives(daemon, folder):
    for pool in (512, 4096):
        daemon.add_pool(daemon.add_memory_bdev(f"m{pool}", 64, block=pool), f"p{pool}")

    def sector_size(layout, pool, *words):
        image = make_disk(folder, layout, "qcow2")
        daemon.ctl("volume", "import", "v", image, "--format=qcow2", "--vm=a", pool, *words)
        size = daemon.volume("v")["block_size"]
        daemon.call("bdev_pvfs_delete", name="v")
        return size

    assert sector_size("GPT of large sectors", "--pool=p512") == 4096
    assert sector_size("ext4", "--pool=p4096") == 4096
    with pytest.raises(RuntimeError, match=r"holds an MBR.*--force keeps 4096"):
        sector_size("MBR", "--pool=p4096", "--sector-size=4096")
    assert daemon.call("bdev_pvfs_list") == []
    assert sector_size("MBR", "--pool=p4096", "--sector-size=4096", "--force") == 4096


def test_a_contradiction_names_what_the_file_is(folder):
    for form in ("qcow2", "vmdk", "vhdx"):
        image = make_image(folder, form)
        for declared in {"raw", "qcow2", "vmdk", "vhdx"} - {form}:
            assert f"give --format {form}" in refusal(image, declared)
        assert f"is not a {form} image" in refusal(folder / "raw", form)
    for form, name in (("vpc", "vhd"), ("vdi", "vdi"), ("qed", "qed")):
        assert f"is a {name} image" in refusal(make_image(folder, form), "raw")

    for packer in (gzip, lzma):
        image.write_bytes(packer.compress(CONTENT[:4096]))
        assert "unpack it first" in refusal(image, "raw")
    with tarfile.open(image, "w") as archive:
        archive.add(folder / "raw")
    assert "is a tar archive" in refusal(image, "raw")


def test_a_vmdk_reads_no_other_file(folder):
    image, parent = folder / "image.vmdk", make_image(folder, "vmdk")
    for options, cause in [
        (f"backing_file={parent},backing_fmt=vmdk", "has a backing file"),
        ("subformat=monolithicFlat", "a vmdk descriptor, which names other files"),
        ("subformat=twoGbMaxExtentSparse", "a vmdk descriptor, which names other files"),
    ]:
        run("qemu-img", "create", "-f", "vmdk", "-o", options, image, "2M")
        assert cause in refusal(image, "vmdk")
    assert "one of several files" in refusal(folder / "image-s001.vmdk", "vmdk")

    # With a size of 0, qemu-img follows the descriptor in the file.
    whole = parent.read_bytes()
    image.write_bytes(whole[:12] + bytes(8) + whole[20:])
    assert "one of several files" in refusal(image, "vmdk")


@pytest.fixture
def slow_import(daemon, folder):
    """Starts one of volume `v`, which takes over half of its pool, and waits until it copies."""
    file = daemon.add_file_bdev("file", make_file(folder / "drive", 64))
    daemon.add_pool(daemon.add_delay_bdev("slow", file, 0))
    (folder / "image").write_bytes(b"i" * 40 * MIB)
    words = ["volume", "import", "v", folder / "image", "--format=raw", "--vm=a"]
    daemon.call("construct_pvfs_bdev", name="other", vm="a", pool="pool", size_mib=1)
    daemon.call("bdev_set_qos_limit", name="file", w_mbytes_per_sec=2)
    command = [BUILD / "bin/pvfsctl", "--run-dir", daemon.run_dir, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        daemon.wait_for(
            lambda: any(d["online"] and d["requests"]["write"] for d in drafts(daemon)),
            "the copying",
        )
        yield child, words
        child.kill()


def drafts(daemon):
    return [volume for volume in daemon.call("bdev_pvfs_list") if volume["name"] != "other"]


def check_that_it_can_be_repeated(daemon, words, connect):
    daemon.call("bdev_set_qos_limit", name="file", w_mbytes_per_sec=0)
    path = daemon.ctl(*words).strip()
    assert [volume["name"] for volume in drafts(daemon)] == ["v"]
    assert connect(path).ring.read(39 * MIB, MIB) == b"i" * MIB


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_an_import_that_is_ended(daemon, slow_import, connect, how):
    child, words = slow_import
    (draft,) = drafts(daemon)
    assert not (daemon.run_dir / "vhost/v.sock").exists()
    assert f"{draft['name']} " in daemon.ctl("volume", "list")
    assert "importing as v" in daemon.ctl("volume", "list")
    with pytest.raises(RpcError, match="'v' is being imported"):
        daemon.add_volume("v", 1)
    with pytest.raises(RpcError, match="has not finished"):
        daemon.call("pvfs_snapshot_create", volume=draft["name"], name="half")

    child.send_signal(how)
    assert child.wait(60)
    daemon.wait_for(lambda: drafts(daemon) == [], "the draft to go")
    check_that_it_can_be_repeated(daemon, words, connect)


@pytest.mark.parametrize("what", ["pvfsd", "drive"])
def test_an_import_that_loses_its_storage(daemon, slow_import, start_daemon, connect, what):
    child, words = slow_import
    if what == "pvfsd":
        daemon.stop(signal.SIGKILL)
        daemon = start_daemon()
    else:
        daemon.call("bdev_delay_delete", name="slow")
    assert child.wait(60) == 1
    assert re.search("no answer from pvfsd|copying failed", child.stderr.read())
    daemon.wait_until_online("other")
    assert drafts(daemon) == []
    check_that_it_can_be_repeated(daemon, words, connect)

    daemon.stop(signal.SIGKILL)
    daemon = start_daemon()
    assert connect(daemon.wait_until_online("v")).ring.read(0, 512) == b"i" * 512
