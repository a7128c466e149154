"""Everyday work on a source tree in one guest: on a share, on virtiofsd's, and on ext4."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.compare import Figure, Race, Sample, interleave, values_of
from bench.places import OURS, ROUNDS, equipped_guest
from harness.process import BUILD, REACTOR_CPU, run
from harness.share import VIRTIOFSD, Share, Toolbox
from harness.targets import qemu_text

TIMEOUTS, PEER, EXT4 = "time-outs", "virtiofsd", "ext4"
# Without watches the guest goes by time-outs alone, as release 1 did.
SERVERS = {
    OURS: (BUILD / "bin/pvfs-share", []),
    TIMEOUTS: (BUILD / "bin/pvfs-share", ["--max-watches=0"]),
    # Without file handles it needs a descriptor for each file, which a machine may not allow.
    PEER: (VIRTIOFSD, ["--cache=auto", "--thread-pool-size=0", "--inode-file-handles=prefer"]),
}
# With an object for each source, and a compiled copy of each module, that is 20,000 files.
FOLDERS, SOURCES, PACKAGES, MODULES = 380, 25, 20, 25
LONG_AGO = 10**9
SHORT_ROUNDS = 7
WORKS = {
    "git status": '[ -z "$(git --no-optional-locks status --porcelain)" ]',
    "make, with nothing to do": "make --question --no-builtin-rules",
    f"Python, importing {PACKAGES * MODULES} modules": "python3 -BES main.py",
}
CHANGES = 300
# Answers each new size of one file with the same size of another.
ECHO = f"""
import os
import re
answer = os.open("answer", os.O_WRONLY | os.O_APPEND)
for size in range({CHANGES + 1}):
    while os.stat("question").st_size < size:
        pass
    os.write(answer, b".")
"""


def _make_tree(top: Path) -> None:
    files = {"main.py": "".join(f"import package{n}\n" for n in range(PACKAGES))}
    objects = []
    for folder in range(FOLDERS):
        for number in range(SOURCES):
            stem = f"src/{folder // 20}/{folder}/{number}"
            files |= {f"{stem}.c": "int x;\n", f"{stem}.o": "object\n"}
            objects.append(f"{stem}.o")
    files["Makefile"] = f"OBJECTS := {' '.join(objects)}\nall: $(OBJECTS)\n"
    files["Makefile"] += "$(OBJECTS): %.o: %.c\n\tfalse\n"
    for package in range(PACKAGES):
        names = [f"module{n}" for n in range(1, MODULES)]
        files[f"package{package}/__init__.py"] = f"from . import {', '.join(names)}\n"
        files |= {f"package{package}/{name}.py": "def work(x):\n    return x\n" for name in names}
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
        os.utime(top / name, (LONG_AGO, LONG_AGO))
    # Each copy of the tree has other inode numbers and ctimes, which git must not mind.
    script = f"""
        cd "$0"; /usr/bin/python3 -m compileall -q package*
        find . -name '*.pyc' -exec touch -d @{LONG_AGO} {{}} +
        git init -q; git config core.checkStat minimal; git config core.trustctime false
        git add -f .; git -c user.name=bench -c user.email=bench@localhost commit -qm tree
    """
    run("sh", "-ec", script, top)


def _mount(name: str) -> str:
    if name == EXT4:
        return "mount -t ext4 -o noatime /dev/vda /mnt/ext4"
    return f"mount -c -t {'virtiofs' if name == PEER else 'pvfs'} {name} /mnt/{name}"


def _run(tools: Toolbox, name: str, command: str, is_cold: bool) -> Sample:
    """Only `mount -t pvfs` counts its requests."""
    count = f"grep -m1 '^device {name} ' /proc/self/mountstats | grep -o 'requests=[0-9]*' || :"
    output = tools.sh(f"""
        {f"umount {name}; {_mount(name)}" if is_cold else ""}
        cd {name}; export LC_ALL=C; {count}
        read start _ </proc/uptime; {command}; read end _ </proc/uptime
        {count}; echo $start $end
    """)
    start, end = map(float, output.split()[-2:])
    before, after = map(int, re.findall(r"requests=(\d+)", output) or (0, 0))
    return {"seconds": end - start, "requests": after - before}


def _races(tools: Toolbox, work: str) -> Iterator[Race | Figure]:
    def in_turn(names: list[str], rounds: int, is_cold: bool = False) -> dict[str, list[Sample]]:
        runs = {name: partial(_run, tools, name, WORKS[work], is_cold) for name in names}
        return interleave(runs, rounds)

    def race(title: str, samples: dict[str, list[Sample]], target: float) -> Race:
        seconds, peers = values_of(samples, "seconds"), samples.keys() - {OURS}
        return Race(f"{work}, {title}, s", seconds, {OURS: target}, list(peers), lower_wins=True)

    # This also loads the program, and emulation translates it.
    in_turn([PEER, EXT4], 1)
    cold = in_turn([name for name in SERVERS if name != PEER], ROUNDS, is_cold=True)
    warm = in_turn([OURS, PEER], ROUNDS)
    yield race("warm", warm, 5)
    yield race("warm, beside ext4", in_turn([OURS, EXT4], SHORT_ROUNDS), 1 / 1.5)
    yield race("cold", cold, 1)
    yield Figure(f"{work}, warm: requests", values_of(warm, "requests")[OURS], ",.0f")


def _echo_milliseconds(tools: Toolbox, top: Path) -> list[float]:
    (top / "answer").touch()
    (top / "question").touch()
    tools.sh(f"cd {OURS}; python3 -IS -c {shlex.quote(ECHO)} >/dev/console 2>&1 &")
    delays = []
    for size in range(CHANGES + 1):
        start = time.perf_counter()
        os.truncate(top / "question", size)
        while (top / "answer").stat().st_size <= size:
            if time.perf_counter() > start + 60:
                raise TimeoutError("the guest has not seen a change")
            time.sleep(0.0001)
        delays.append(1000 * (time.perf_counter() - start))
        time.sleep(0.015)  # for the server to fall asleep
    return delays[1:]


def measure(folder: Path) -> Iterator[Race | Figure]:
    tree, image = folder / "tree", folder / "ext4.img"
    _make_tree(tree)
    run("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-N", "30000", "-d", tree, image, "256M")
    with contextlib.ExitStack() as stack:
        devices = ["-drive", f"file={qemu_text(image)},format=raw,if=virtio"]
        for tag, (program, flags) in SERVERS.items():
            run("cp", "-a", tree, folder / tag)
            share = Share(
                folder, folder / tag, *flags, tag=tag, program=program, cpus=[REACTOR_CPU]
            )
            devices += stack.enter_context(share).device()
        (folder / "programs").mkdir()
        tools = stack.enter_context(equipped_guest(folder, folder / "programs", devices))
        tools.guest.sh("modprobe -a virtio_blk ext4")
        for name in [*SERVERS, EXT4]:
            tools.sh(f"mkdir {name}; {_mount(name)}")
        for work in WORKS:
            yield from _races(tools, work)
        delays = _echo_milliseconds(tools, folder / OURS)
        yield Figure("From a change on the host to the guest's answer, ms", delays, at_most=10)
