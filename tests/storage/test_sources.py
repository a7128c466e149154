"""What needs no remote storage: typed sources and keys, and why local volumes do not migrate."""

import stat

import pytest

from harness.frontend import Feature, Message, u64
from harness.qemu import Qemu, QmpError, vhost_disk
from harness.targets import RpcError
from pvfsctl.keys import KeyFileError, ceph_key, dhchap_key, read_key_file
from pvfsctl.source import SourceError, parse_source

CEPH_KEY = "AQ" + "b" * 36 + "=="
NVME_KEY = "DHHC-1:00:" + "c" * 48 + ":"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" RBD:Pool/image\r\n", "rbd:Pool/image"),
        ("rbd:pool/tenant/my image", "rbd:pool/tenant/my image"),
        (
            "NVMe-TCP://192.0.2.1/nqn.2026-12.pvfs:db",
            "nvme-tcp://192.0.2.1:4420/nqn.2026-12.pvfs:db",
        ),
        ("nvme-tcp://[2001:DB8:0::1]:1/nqn.a", "nvme-tcp://[2001:db8::1]:1/nqn.a"),
    ],
)
def test_sources(typed, meant):
    assert str(parse_source(typed)) == meant


@pytest.mark.parametrize(
    "typed",
    ["", "rbd:image", "rbd:p/i@snap", "nvme-tcp://name/nqn.a", "nvme-tcp://192.0.2.1:65536/nqn.a"],
)
def test_bad_sources(typed):
    with pytest.raises(SourceError):
        parse_source(typed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_key_files_as_editors_save_them(tmp_path, encoding):
    def saved(text):
        (tmp_path / "key").write_text(text + "\n", encoding, newline="\r\n")
        return tmp_path / "key"

    keyring = f"[client.other]\n\tkey = {CEPH_KEY.upper()}\n[client.pvfs]\n\tkey = {CEPH_KEY}"
    assert ceph_key(saved(keyring), "pvfs") == ceph_key(saved(CEPH_KEY), "pvfs") == CEPH_KEY
    assert dhchap_key(saved(NVME_KEY)) == NVME_KEY
    with pytest.raises(KeyFileError, match=r"no Ceph key for client\.admin"):
        ceph_key(saved(keyring), "admin")
    with pytest.raises(KeyFileError, match="DHHC-1") as refused:
        dhchap_key(saved(CEPH_KEY))
    assert CEPH_KEY not in str(refused.value)


def test_files_that_are_no_key_files(tmp_path):
    for content, cause in [(NVME_KEY.encode("utf-16"), "not UTF-8"), (bytes(1 << 17), "64 KiB")]:
        (tmp_path / "key").write_bytes(content)
        with pytest.raises(KeyFileError, match=cause):
            read_key_file(tmp_path / "key")


def test_keys_and_an_unreadable_ceph_config(daemon, folder):
    (folder / "key").write_text(CEPH_KEY + "\n")
    kept = daemon.state_dir / "keys/k.key"
    assert daemon.rpc_py("pvfs_key_store", "k", folder / "key").strip() == str(kept)
    assert (kept.read_text(), stat.S_IMODE(kept.stat().st_mode)) == (CEPH_KEY, 0o600)
    with pytest.raises(RpcError, match="'name' must be"):
        daemon.call("pvfs_key_store", name="../state", secret="text")
    with pytest.raises(RpcError, match=r"cannot read .*missing: No such file"):
        daemon.call(
            "bdev_pvfs_rbd_create", name="r", pool="p", image="i", config_file=f"{folder}/missing"
        )
    daemon.rpc_py("pvfs_key_forget", "k")
    assert not kept.exists()


def test_a_pools_volume_is_refused_before_a_migration(daemon, pool_file, folder, connect):
    path = daemon.add_volume("db", 1)
    with pytest.raises(RuntimeError, match="cannot migrate: volume 'db' is in this host's pool"):
        daemon.ctl("vm", "can-migrate", "vm")
    with Qemu(folder / "q", ["-S", *vhost_disk(path)], memory_mib=32) as qemu:
        qemu.wait_for(lambda: daemon.volume("db")["connected"], "QEMU")
        with pytest.raises(QmpError, match="Migration disabled"):
            qemu.qmp("migrate", uri=f"file:{folder}/saved")

    client = connect(path)
    assert Feature.LOG_ALL not in client.offered
    client.send(Message.SET_LOG_BASE, u64(4096) + u64(0), [client.memory.fd])
    with pytest.raises(ConnectionResetError):
        client.receive(Message.SET_LOG_BASE)
