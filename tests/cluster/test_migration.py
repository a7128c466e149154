"""Real guests on remote disks, and on their way between hosts."""

import contextlib
import itertools
import signal

import pytest

from harness import migration
from harness.fio import VerifiedLoad
from harness.guest import Guest
from harness.qemu import vhost_disk


@pytest.fixture
def qemu_on(folder, start_daemon):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(host, **options):
            where = folder / f"g{next(numbers)}"
            return stack.enter_context(Guest(where, vhost_disk(host.socket), **options))

        yield start


def start_load(guest, driver):
    guest.use_driver(driver)
    (disk,) = guest.disks().values()
    return VerifiedLoad(guest, disk)


def test_a_guest_rides_through_a_restart_of_the_storage(a, disk, qemu_on):
    guest = qemu_on(a)
    load = start_load(guest, "pvfs")
    disk.server.stop(signal.SIGKILL)
    disk.start_server()
    load.wait_for_requests()
    load.stop()
    assert guest.kernel_trouble() == []


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("driver", ["stock", "pvfs", "strict"])
def test_there_and_back(a, b, qemu_on, folder, driver):
    assert a.daemon.ctl("vm", "can-migrate", "vm") == b.daemon.ctl("vm", "can-migrate", "vm")
    guest = qemu_on(a)
    load = start_load(guest, driver)
    for number, host in enumerate([b, a] * 5):
        source, guest = guest, qemu_on(host, incoming=True)
        migration.send(source, guest, folder / f"m{number}")
        assert migration.pages_that_differ(source, guest) == []
        guest.qmp("cont")
        if number in (2, 5):
            host.wait_for_lease("held")
            host.restart(signal.SIGKILL if number == 2 else signal.SIGTERM)
        load.guest = guest
        load.wait_for_requests()
        source.stop()
    load.stop()
    assert guest.kernel_trouble() == []


def test_a_vm_starts_elsewhere_while_its_host_is_frozen(a, b, qemu_on):
    old = qemu_on(a)
    load = start_load(old, "pvfs")
    a.daemon.freeze()
    new = qemu_on(b)
    new.use_driver("pvfs")
    device = f"/dev/{load.disk}"
    new.sh(f"yes | head -c 16777216 >own; dd if=own of={device} bs=1M oflag=direct")
    a.daemon.thaw()
    a.wait_for_lease("denied")
    old.sh("until [ -e status ]; do sleep 0.1; done; grep -q 'Input/output error' load.log", 120)
    new.sh(f"dd if={device} bs=1M count=16 iflag=direct | cmp - own")
    assert new.kernel_trouble() == []


@pytest.mark.parametrize("restarts", [True, False])
@pytest.mark.parametrize("disk", ["nvme"], indirect=True)
def test_the_sources_pvfsd_dies_during_a_migration(a, b, qemu_on, folder, restarts):
    source = qemu_on(a)
    load = start_load(source, "pvfs")

    def kill_under_load():
        a.daemon.wait_for(lambda: a.volume["migrating"], "the migration")
        load.wait_for_requests()
        a.daemon.stop(signal.SIGKILL)
        if restarts:
            a.daemon = a.start()
            a.daemon.wait_for(lambda: a.volume.get("migrating"), "QEMU to reconnect")

    guest = qemu_on(b, incoming=True)
    migration.send(source, guest, folder / "channel", meanwhile=kill_under_load)
    if restarts:
        assert migration.pages_that_differ(source, guest) == []
    guest.qmp("cont")
    load.guest = guest
    if restarts:
        load.wait_for_requests()
        load.stop()
        assert guest.kernel_trouble() == []
    else:
        b.wait_for_lease("denied")
        b.daemon.wait_for(lambda: b.volume["errors"], "the guest to be told")
