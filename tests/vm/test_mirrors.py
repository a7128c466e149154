"""A real guest verifies its data while each drive of its encrypted mirror is lost and replaced."""

from harness import mirrors
from harness.fio import VerifiedLoad
from harness.keys import write_key
from harness.mirrors import drive_states, set_faults, wait_for_health
from harness.process import wait_until
from harness.qemu import vhost_disk


def test_each_drive_is_failed_pulled_and_replaced(daemon, folder, boot):
    first, second, spare = (mirrors.insert(daemon, f"drive{n}") for n in ("", "2", "3"))
    daemon.add_pool(first, force=True, key_file=str(write_key(folder / "key")))
    guest = boot(vhost_disk(daemon.add_volume("disk", 16, thin=True)))
    (disk,) = guest.disks().values()
    load = VerifiedLoad(guest, disk)
    daemon.call("pvfs_pool_attach", name="pool", base_bdev=second, force=True)

    for drive, successor in ((first, spare), (second, first)):
        for fault in ("fails_writes", "is_pulled"):
            wait_for_health(daemon, "healthy")
            set_faults(daemon, drive, **{fault: True})
            wait_until(lambda drive=drive: drive_states(daemon)[drive] == "missing", "its loss")
            load.wait_for_requests()
            if fault == "fails_writes":
                set_faults(daemon, drive)
                daemon.call("pvfs_pool_attach", name="pool", base_bdev=drive)
        set_faults(daemon, successor)
        mirrors.insert(daemon, successor)
        daemon.call(
            "pvfs_pool_attach", name="pool", base_bdev=successor, replaces=drive, force=True
        )
    wait_for_health(daemon, "healthy")
    load.wait_for_requests()
    assert mirrors.scrub(daemon)["failure"] is None
    load.stop()
    assert daemon.volume("disk")["errors"] == 0
