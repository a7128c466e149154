"""One guest with a share from each contestant: both drivers on pvfs-share, virtiofsd, and 9p."""

import contextlib
import re
import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path

from bench.compare import Figure, Race, Sample, values_of
from bench.medium import filled_file, folder_in_memory
from bench.places import (
    HOST,
    OURS,
    ROUNDS,
    HostShell,
    Place,
    copy_programs,
    equipped_guest,
    host_is_comparable,
    race,
)
from bench.shares import PEERS, SERVERS, start_servers
from harness.domain import free_port
from harness.fio import FIO, fio, fio_in_turn
from harness.inner import LOADER
from harness.share import Share
from harness.targets import qemu_text

STOCK = "stock-driver"
FILE_MIB, MOST_JOBS = 64, 4
ENGINES = {
    "psync": "--direct=1",
    "libaio, depth 16": "--direct=1 --ioengine=libaio --iodepth=16",
    "mmap": "--ioengine=mmap --end_fsync=1",
}
JOBS = {
    f"{engine}, {order} {op}s, {jobs} job{'s' * (jobs > 1)}": (
        f"{options} --rw={prefix}{op} --numjobs={jobs}"
    )
    for (engine, options), jobs, (order, prefix), op in product(
        ENGINES.items(),
        (1, MOST_JOBS),
        {"sequential": "", "random": "rand"}.items(),
        ("read", "write"),
    )
} | {f"psync, 1 MiB {op}s": f"--direct=1 --rw={op} --bs=1M" for op in ("read", "write")}
FILES = f"'--filename_format=$jobnum' --size={FILE_MIB}M --time_based --norandommap"
PAGES = 1000
NGINX = """
user root; pid nginx.pid; error_log nginx.log; events {{}}
http {{
    access_log off; sendfile on; client_body_temp_path .;
    proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; root www; }}
}}
"""
ANY_PAGE = f'request = function() return wrk.format("GET", "/" .. math.random({PAGES})) end'


def _fill(directory: Path) -> None:
    for number in range(MOST_JOBS):
        filled_file(directory / str(number), FILE_MIB)
    (directory / "www").mkdir()
    for number in range(1, PAGES + 1):
        (directory / f"www/{number}").write_bytes(bytes(16 << 10))
    (directory / "any.lua").write_text(ANY_PAGE)


@contextlib.contextmanager
def _mounts(
    folder: Path, in_memory: bool, cache: str
) -> Iterator[tuple[dict[str, Place], dict[str, Share]]]:
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        top = stack.enter_context(folder_in_memory()) if in_memory else folder / "files"
        tags = {OURS: SERVERS[OURS], STOCK: SERVERS[OURS]} | PEERS
        for name in [*tags, "9p", *["host"] * host_is_comparable()]:
            (top / name).mkdir(parents=True)
            _fill(top / name)
        shares = start_servers(stack, folder, top, cache, tags)

        devices = [word for share in shares.values() for word in share.device()]
        nine = f"local,path={qemu_text(top / '9p')},id=nine,mount_tag=9p,security_model=none"
        programs = copy_programs(folder)
        tools = stack.enter_context(equipped_guest(folder, programs, [*devices, "-virtfs", nine]))
        tools.guest.sh("modprobe -a 9p 9pnet_virtio")
        kinds = dict.fromkeys(tags, "virtiofs") | {OURS: "pvfs"}
        kinds["9p"] = f"9p -o msize=512000,cache={'mmap' if cache == 'never' else 'loose'}"
        places = {}
        for tag, kind in kinds.items():
            tools.sh(f"mkdir {tag}; mount -c -t {kind} {tag} {tag}")
            places[tag] = Place(tools, f"/mnt/{tag}", "/mnt/programs")
        if host_is_comparable():
            places[HOST] = Place(HostShell(), str(top / "host"), str(programs))
        yield places, shares


def _rates(place: Place) -> Sample:
    results = fio_in_turn(place, f"{FILES} --runtime=250ms", JOBS)
    return {f"{name}, IOPS": result.iops for name, result in results.items()}


def _small_files(count: int, place: Place) -> Sample:
    seconds = float(place.sh(f"{LOADER} $programs/smallfiles . {count}"))
    return {f"create, stat and delete {count:,} files, each second": count / seconds}


def _nginx(place: Place) -> Sample:
    port = free_port()
    output = place.sh(f"""
        echo '{NGINX.format(port=port)}' >nginx.conf
        nginx -p $PWD -e nginx.log -c nginx.conf
        wrk -t 1 -c 8 -d 2 -s any.lua http://127.0.0.1:{port}/ || echo errors
        kill $(cat nginx.pid)
    """)
    if "errors" in output or "Non-2xx" in output:
        raise RuntimeError(output)
    return {"nginx, requests a second": float(re.findall(r"Requests/sec: +(\S+)", output)[0])}


def _races(samples: Mapping[str, list[Sample]], in_memory: bool) -> Iterator[Race]:
    for work in samples[OURS][0]:
        is_plain = re.match(r"psync.* 1 job", work)
        goal = 3 if is_plain else 2 if work.startswith("create") else 1
        targets = {OURS: goal, STOCK: 1} if in_memory else dict.fromkeys((OURS, STOCK))
        yield Race(work, values_of(samples, work), targets, list(PEERS))


def _kicks(place: Place, share: Share) -> Figure:
    place.sh(f"{FIO} --name=job --filename=0 --direct=1 --time_based --runtime=6 >/dev/null &")
    time.sleep(3)
    before = share.counts()
    time.sleep(2)
    kicks, requests = (b - a for a, b in zip(before, share.counts(), strict=True))
    return Figure(f"The stock driver's kicks, for {requests:,} requests", [kicks], "d", at_most=0)


def _interrupts(name: str, place: Place, jobs: int) -> Figure:
    def total() -> int:
        words = place.sh("grep requests /proc/interrupts").split()
        return sum(int(word) for word in words if word.isdigit())

    before = total()
    job = f"{ENGINES['libaio, depth 16']} --rw=randread --numjobs={jobs}"
    requests = fio(place, f"{FILES} --runtime=1 {job}").requests
    work = f"Interrupts for a request, at depth {16 * jobs}: {name}"
    return Figure(work, [(total() - before) / requests])


def measure(in_memory: bool, folder: Path) -> Iterator[Race | Figure]:
    # The disk has no targets, and so gets less of the hour.
    rounds, files = (ROUNDS, 10_000) if in_memory else (2, 2_000)
    with _mounts(folder / "never", in_memory, "never") as (places, shares):
        yield from _races(race(places, _rates, rounds), in_memory)
        if in_memory:
            for jobs, name in product((1, MOST_JOBS), (STOCK, *PEERS)):
                yield _interrupts(name, places[name], jobs)
            yield _kicks(places[STOCK], shares[STOCK])
    with _mounts(folder / "auto", in_memory, "auto") as (places, _):
        yield from _races(race(places, _nginx, rounds, warm_up=True), in_memory)
        yield from _races(race(places, partial(_small_files, files), 1), in_memory)
