"""A real libvirt in session mode, in folders of its own, and the test guest as its domain."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.guest import Agent, boot_files, initramfs_with
from harness.process import TOP, Process, Word, run, wait_until

AGENT_CHANNEL = "org.qemu.guest_agent.0"
_LIBRARIES = "usr/lib/x86_64-linux-gnu"


class Libvirtd(Process):
    """Root has no session, so for root it runs as nobody, who must be able to reach `folder`."""

    def __init__(self, folder: Path, wrapper: Sequence[Word] = ()) -> None:
        self.folder = folder
        self.tools = Path(os.environ.get("PVFS_LIBVIRT") or run(TOP / "mk/libvirt").strip())
        self.user = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
        self.environment = {"HOME": str(folder), "LIBVIRT_AUTOSTART": "0"} | {
            f"XDG_{kind}": str(folder / kind.partition("_")[0].lower())
            for kind in ("RUNTIME_DIR", "CONFIG_HOME", "CACHE_HOME", "DATA_HOME")
        }
        self.socket = folder / "runtime/libvirt/libvirt-sock"
        # For root, a plain qemu:///session is the system's libvirt.
        self.uri = f"qemu+unix:///session?socket={self.socket}"

        settings = folder / "config/libvirt/qemu.conf"
        settings.parent.mkdir(parents=True)
        settings.write_text('stdio_handler = "file"\nmax_core = 0\n')
        (settings.parent / "libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
        # Copies, because the cache and the tree may be closed to that user.
        shutil.copy(self.tools / "usr/sbin/libvirtd", folder)
        shutil.copytree(self.tools / _LIBRARIES / "libvirt/connection-driver", folder / "drivers")
        shutil.copy(boot_files() / "vmlinuz", folder)
        initramfs_with(folder, self.tools / "usr/sbin/qemu-ga")

        command: list[Word] = [folder / "libvirtd"]
        if not os.getuid():
            uid, gid = self.user.pw_uid, self.user.pw_gid
            run("chown", "-R", f"{uid}:{gid}", folder)
            as_user = [f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--pdeathsig=KILL"]
            command = ["setpriv", *as_user, *command]
        drivers = {"LIBVIRT_DRIVER_DIR": str(folder / "drivers")}
        environment = self.environment | drivers
        super().__init__([*wrapper, *command], folder / "libvirtd.log", environment=environment)
        self.wait_for(self.socket.exists, "libvirtd")

    def __exit__(self, *exception: object) -> None:
        self.stop()
        # libvirt's QEMUs are made to outlast it.
        for file in self.folder.glob("runtime/libvirt/qemu/run/*.xml"):
            with contextlib.suppress(OSError):
                os.kill(int(file.with_suffix(".pid").read_text()), signal.SIGKILL)

    def _client(self, *command: Word, **variables: Word) -> str:
        words = (f"{name}={value}" for name, value in (self.environment | variables).items())
        return run("env", *words, *command, timeout=180).strip()

    def virsh(self, *arguments: Word) -> str:
        return self._client(self.tools / "usr/bin/virsh", "--connect", self.uri, *arguments)

    def virt_install(self, *arguments: Word) -> str:
        tools = self.tools
        return self._client(
            *("/usr/bin/python3", tools / "usr/bin/virt-install", "--connect", self.uri),
            *arguments,
            PYTHONPATH=f"{tools}/usr/share/virt-manager:{tools}/usr/lib/python3/dist-packages",
            LD_LIBRARY_PATH=tools / _LIBRARIES,
            GI_TYPELIB_PATH=tools / _LIBRARIES / "girepository-1.0",
            OSINFO_SYSTEM_DIR=tools / "usr/share/osinfo",
        )

    @contextlib.contextmanager
    def guest(self, name: str, *arguments: Word) -> Iterator[Agent]:
        """Has virt-install make the test guest, and gives its shell. qemu-ga is yet to be run."""
        shell, console = self.folder / f"{name}.shell", self.folder / f"{name}.console"
        boot = f"kernel={self.folder}/vmlinuz,initrd={self.folder}/initramfs"
        self.virt_install(
            *("--name", name, "--memory", 512, "--virt-type", "qemu", "--machine", "pc"),
            *("--cpu", "qemu64", "--graphics", "none", "--network", "none", "--noautoconsole"),
            *("--controller", "usb,model=none", "--serial", f"file,path={console}"),
            *("--boot", f"{boot},kernel_args=console=ttyS0 quiet tsc=reliable no_timer_check"),
            # guest-init takes the first port.
            *("--channel", f"unix,path={shell},mode=bind,target.type=virtio,target.name=shell"),
            *arguments,
        )
        agent = Agent(socket.socket(socket.AF_UNIX), lambda: console.read_text(errors="replace"))
        with contextlib.closing(agent):
            agent.connection.connect(str(shell))
            agent.wait_for_boot()
            yield agent

    def wait_for_agent(self, name: str, state: str = "connected") -> None:
        wanted = f"name='{AGENT_CHANNEL}' state='{state}'"
        wait_until(lambda: wanted in self.virsh("dumpxml", name), f"the agent to be {state}", 60)
