"""A real Ceph of one monitor and one OSD, on loopback."""

import socket
import uuid
from pathlib import Path

from harness.process import TOP, Process, Word, run
from harness.targets import make_file

POOL = "volumes"
USER = "pvfs"

_CONFIG = """
[global]
fsid = {fsid}
mon_host = v2:127.0.0.1:{port}
public_addr = 127.0.0.1
keyring = {folder}/keyring
run_dir = {folder}
crash_dir = {folder}
admin_socket = ""
log_file = ""
plugin_dir = {libraries}/ceph
erasure_code_dir = {libraries}/ceph/erasure-code
osd_class_dir = {libraries}/rados-classes
osd_pool_default_size = 1
osd_pool_default_pg_autoscale_mode = off
[mon]
mon_data = {folder}/mon
mon_cluster_log_to_file = false
mon_data_avail_crit = 0
paxos_propose_interval = 0.05
[osd]
keyring = {folder}/keyring
osd_data = {folder}/osd
cluster_addr = 127.0.0.1
bluestore_block_path = {folder}/block
osd_op_queue = wpq
osd_op_num_shards = 1
"""


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Ceph:
    """`client_config` and `client_keyring` are all that a host gets, with the usual rights."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._tree = Path(run(TOP / "mk/ceph", timeout=600).strip())
        fsid, port = uuid.uuid4(), _free_port()
        libraries = self._tree / "usr/lib/x86_64-linux-gnu"
        (folder / "ceph.conf").write_text(
            _CONFIG.format(fsid=fsid, port=port, folder=folder, libraries=libraries)
        )
        self.client_config, self.client_keyring = folder / "client.conf", folder / "client.keyring"
        self.client_config.write_text(f"[global]\nmon_host = v2:127.0.0.1:{port}\n")

        keyring, authtool = folder / "keyring", self._tree / "bin/ceph-authtool"
        keyring.touch()
        for name, rights in {
            "mon.": ["mon", "allow *"],
            "client.admin": ["mon", "allow *", "--cap", "osd", "allow *"],
            "osd.0": ["mon", "allow profile osd", "--cap", "osd", "allow *"],
        }.items():
            run(authtool, keyring, "--gen-key", "--name", name, "--cap", *rights)
        monitors = ["--addv", "a", f"[v2:127.0.0.1:{port}]", "--fsid", str(fsid)]
        run(self._tree / "bin/monmaptool", "--create", *monitors, folder / "monmap")
        run(*self._command("ceph-mon", "--mkfs", "-i", "a", "--monmap", folder / "monmap"))
        self.monitor = Process(self._command("ceph-mon", "-f", "-i", "a"), folder / "mon.log")
        try:
            self._add_osd_and_pool()
        except BaseException:
            self.monitor.stop()
            raise

    def _command(self, program: str, *arguments: Word) -> list[Word]:
        return [self._tree / "bin" / program, "--conf", self.folder / "ceph.conf", *arguments]

    def _add_osd_and_pool(self) -> None:
        identity = str(uuid.uuid4())
        self.ceph("osd", "create", identity)
        (self.folder / "osd").mkdir()
        make_file(self.folder / "block", 8192)
        run(*self._command("ceph-osd", "--mkfs", "-i", 0, "--osd-uuid", identity))
        self.start_osd()
        self.ceph("osd", "pool", "create", POOL, 4)
        rights = ["mon", "profile rbd", "osd", f"profile rbd pool={POOL}"]
        self.ceph("auth", "get-or-create", f"client.{USER}", *rights, "-o", self.client_keyring)

    def start_osd(self) -> None:
        self.osd = Process(self._command("ceph-osd", "-f", "-i", 0), self.folder / "osd.log")

    def ceph(self, *arguments: Word) -> str:
        return run(*self._command("ceph", *arguments))

    def rbd(self, *arguments: Word) -> str:
        return run(*self._command("rbd", *arguments))

    def stop(self) -> None:
        self.osd.stop()
        self.monitor.stop()
