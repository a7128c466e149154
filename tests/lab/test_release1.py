"""Release 0.1.0 is deployed by its own playbook, for the stage `upgrade`."""

import os
from pathlib import Path


def test_it_runs_a_guest(new_lab):
    lab = new_lab
    lab.release = Path(os.environ["PVFS_RELEASE1"])
    with lab.guest_image() as guest:
        lab.play_on_guest(guest)
    lab.boot_bare_host()
    lab.play(pvfs_host_allow_reboot=True)
    lab.wait_for_guest()
    assert lab.host.sh("dpkg-query -W -f '${Version}' pvfs") == "0.1.0"
    assert lab.guest.sh("findmnt -no SOURCE /").startswith("/dev/vdpvfs")
    lab.save("release1")
