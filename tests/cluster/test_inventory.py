"""The playbook's storage module, with a remote volume."""

import json
import os

import pytest

from harness.playbook import PlaybookError, playbook
from harness.process import BUILD
from harness.vring import Status


def test_a_source_is_connected_once_and_keeps_its_data(new_host, disk, folder, connect):
    host = new_host("a")
    access = {key: str(value) for key, value in disk.options("a").items()}
    declared = {"name": "disk", "vm": "vm", "source": disk.source, "key_file": str(disk.key_file)}

    def declare(volume, *flags):
        lists = {"pools": [], "volumes": [volume], "shares": [], "vms": []}
        play = {"hosts": "all", "gather_facts": False, "tasks": [{"pvfs_storage": lists}]}
        (folder / "book.yml").write_text(json.dumps([play]))
        here = {"all": {"hosts": {"here": {"ansible_connection": "local"}}}}
        places = {
            "PATH": f"{BUILD}/bin:{os.environ['PATH']}",
            "PVFS_RUN_DIR": str(host.daemon.run_dir),
        }
        return playbook(folder, folder / "book.yml", here, *flags, **places)

    assert [declare(declared | access, *flags) for flags in (["--check"], [], [])] == [1, 1, 0]
    assert disk.secret not in (folder / "ansible.log").read_text()
    client = connect(host.socket)
    assert client.ring.write(0, b"k" * 512) == Status.OK
    client.close()
    with pytest.raises(PlaybookError, match="has source"):
        declare(declared | {"source": "rbd:other/image"})
    assert declare({"name": "disk", "state": "absent"}) == 1
    assert connect(host.connect().socket).ring.read(0, 512) == b"k" * 512
