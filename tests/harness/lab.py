"""Whole Debian systems in QEMU, reached by SSH on loopback."""

import base64
import contextlib
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.guest import GuestError, trouble_in
from harness.process import CPUS, TOP, Word, run, wait_until
from harness.qemu import Qemu
from harness.targets import qemu_text

# The host's second NVMe drive, which is Linux's until a stage gives it away.
SPARE = "/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_spare"


def qemu_io(volume: str) -> str:
    """The start of a command that reads or writes a volume on its host."""
    disk = f"driver=virtio-blk-vhost-user,path=/run/pvfs/vhost/{volume}.sock"
    return f"qemu-io --image-opts -t none {disk}"


@dataclass(frozen=True)
class Remote:
    """A name in the ssh_config of `folder`."""

    folder: Path
    name: str

    @classmethod
    def add(cls, folder: Path, name: str, **options: object) -> "Remote":
        settings = {
            "User": "root",
            "IdentityFile": f'"{folder}/key"',
            "IdentitiesOnly": "yes",
            "BatchMode": "yes",
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "LogLevel": "ERROR",
            "ConnectTimeout": 60,
            "ControlMaster": "auto",
            "ControlPath": f'"{folder}/ssh-{name}"',
            "ControlPersist": "10m",
            "KexAlgorithms": "curve25519-sha256",
        } | options
        with (folder / "ssh_config").open("a") as config:
            config.write(f"Host {name}\n" + "".join(f" {k} {v}\n" for k, v in settings.items()))
        return cls(folder, name)

    @property
    def _config(self) -> list[str]:
        return ["-F", str(self.folder / "ssh_config")]

    @property
    def ansible_variables(self) -> dict[str, Any]:
        return {
            "ansible_host": self.name,
            "ansible_user": "root",
            "ansible_python_interpreter": "/usr/local/bin/warm-python",
            # In place of Ansible's own, under which all labs' hosts would share one connection.
            "ansible_ssh_args": shlex.join(self._config),
        }

    def sh(self, script: str, timeout: float = 600) -> str:
        """Runs a script under `sh -e`, and returns its output. Its background jobs go on."""
        wrapped = f"cd /run; out=$(mktemp); sh -ec {shlex.quote(script)} >$out 2>&1 </dev/null"
        command = ["ssh", *self._config, self.name, f"{wrapped}; status=$?; cat $out; exit $status"]
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        if done.returncode:
            raise GuestError(
                f"status {done.returncode} from:\n{script}\n{done.stdout}{done.stderr}"
            )
        return done.stdout.strip()

    def put(self, file: Path, path: str) -> None:
        run("scp", *self._config, "-p", file, f"{self.name}:{path}", timeout=900)

    def disconnect(self) -> None:
        """From a machine that is about to vanish without closing the connection."""
        run("ssh", *self._config, "-O", "exit", self.name)

    def boot_id(self) -> str | None:
        """None until it has finished booting."""
        try:
            return self.sh(
                "systemctl is-system-running --wait >/dev/null || true\n"
                "cat /proc/sys/kernel/random/boot_id"
            )
        except GuestError:
            # Each try takes CPU time from a guest that boots behind the host.
            time.sleep(3)
            return None

    def wait_for_boot(self, other_than: str | None = None) -> None:
        wait_until(lambda: self.boot_id() not in (None, other_than), f"{self.name} to boot", 900)

    def reboot(self) -> None:
        boot = self.boot_id()
        self.sh("systemd-run --on-active=1 systemctl reboot")
        self.wait_for_boot(other_than=boot)

    def kernel_trouble(self) -> list[str]:
        return trouble_in(self.sh("dmesg -c"))


def overlay(image: str, path: Path) -> Path:
    """A disk that starts as one of mk/lab-images, and then keeps what is written to it."""
    base = Path(os.environ["PVFS_LAB_IMAGES"], image)
    if not path.exists():
        run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base, path)
    return path


def prebuild(guest: Remote, image: str, release: Path, then: str = "") -> None:
    """Spares the guest the builds of installing that release's driver, and of the script `then`."""
    (package,) = (release / "build/deb").glob("pvfs-guest-dkms_*.deb")
    script, base = TOP / "tests/lab/prebuild", Path(os.environ["PVFS_LAB_IMAGES"], image)
    apart = ["unshare", "--mount", "--net", "--pid", "--kill-child"]
    run(*apart, script, base, guest.folder, package, then, timeout=600)
    guest.put(guest.folder / "built.tar", "/run/built.tar")
    guest.sh("tar -C / -xf built.tar; rm built.tar")


def drive(name: str, path: Path) -> list[str]:
    form = "qcow2" if path.suffix == ".qcow2" else "raw,aio=io_uring"
    return [
        "-drive",
        f"if=none,id={name},format={form},cache=unsafe,discard=unmap,file={qemu_text(path)}",
    ]


class System(Qemu):
    """Always emulated, for the IOMMU and a CPU that can run KVM. Root has the folder's key."""

    def __init__(
        self,
        folder: Path,
        name: str,
        devices: list[Word],
        memory_mib: int,
        vcpus: int = 1,
        has_volumes: bool = False,
    ) -> None:
        """The lab's own QEMU has no vhost-user, so one that `has_volumes` runs on Debian's."""
        if not (folder / "key").exists():
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
        key = base64.b64encode((folder / "key.pub").read_bytes()).decode()
        credential = f"io.systemd.credential.binary:ssh.authorized_keys.root={key}"
        command: list[Word] = ["-smp", vcpus, *devices, "-smbios", f"type=11,value={credential}"]
        command += ["-serial", f"file:{folder / name}/console.log", "-D", folder / name / "trace"]
        command += ["-nic", "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:0-:22"]
        super().__init__(
            folder / name,
            [*command, "-name", f"{name},debug-threads=on"],
            machine="q35,kernel-irqchip=split,sata=off,smbus=off,i8042=off",
            memory_mib=memory_mib,
            shared=has_volumes,
            emulate=True,
            cpus=CPUS,
            program="qemu-system-x86_64" if has_volumes else os.environ["PVFS_LAB_QEMU"],
        )
        try:
            self.wait_for((folder / name / "qmp").exists, "QEMU")
            forwards = self.qmp("human-monitor-command", **{"command-line": "info usernet"})
            port = re.findall(r"127\.0\.0\.1 +(\d+)", forwards)[0]
            self.remote = Remote.add(folder, name, HostName="127.0.0.1", Port=port)
            self.remote.wait_for_boot()
        except BaseException:
            self.stop()
            raise

    def power_off(self) -> None:
        self.remote.sh("systemd-run --on-active=1 systemctl poweroff")
        if self.child.wait(300):
            raise GuestError(self.log)

    @contextlib.contextmanager
    def devices_first(self) -> Iterator[None]:
        """A real drive never waits for a CPU. Ours is a thread, beside vCPUs that poll."""

        def give_vcpus(policy: int) -> None:
            for thread in Path(f"/proc/{self.child.pid}/task").iterdir():
                # QEMU's worker threads come and go.
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    if (thread / "comm").read_text().startswith("CPU "):
                        os.sched_setscheduler(int(thread.name), policy, os.sched_param(0))

        give_vcpus(os.SCHED_IDLE)
        yield
        # Going back takes a privilege, and only saves time.
        with contextlib.suppress(PermissionError):
            give_vcpus(os.SCHED_OTHER)
