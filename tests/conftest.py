import tempfile
from pathlib import Path

import pytest

from harness.frontend import Frontend
from harness.process import BUILD, run
from harness.targets import Pvfsd

FAILED = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="crash and outage tests at full length")


@pytest.fixture
def scale(request):
    """Chooses between a quick count and the full one."""
    return lambda quick, full: full if request.config.getoption("--long") else quick


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped: {report.longrepr}"
    # Kept until the end, the folders of tests that have passed would take tens of GB.
    item.stash[FAILED] = item.stash.get(FAILED, False) or report.failed
    if report.when == "teardown" and "folder" in item.funcargs and not item.stash[FAILED]:
        run("rm", "-rf", "--one-file-system", item.funcargs["folder"])
    return report


@pytest.fixture
def folder(tmp_path_factory):
    """Like tmp_path, and short enough for sockets."""
    return tmp_path_factory.mktemp("t")


@pytest.fixture
def public():
    """A folder that other users can reach. pytest's own are closed to them."""
    with tempfile.TemporaryDirectory(prefix="pvfs-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def stop_and_judge(daemons):
    statuses = [daemon.stop() for daemon in daemons if daemon.child.returncode is None]
    log = "".join({daemon.log_path: daemon.log for daemon in daemons}.values())
    print(log)
    assert not any(statuses)
    assert "Sanitizer" not in log
    assert "runtime error" not in log


@pytest.fixture
def start_daemon(folder):
    """Starts pvfsd under the sanitizers. Unless the test kills it, it must exit cleanly."""
    started = []

    def start(where=folder, program=BUILD / "asan/pvfsd", **options):
        where.mkdir(exist_ok=True)
        started.append(Pvfsd(where, program, **options))
        return started[-1]

    yield start
    stop_and_judge(started)


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture(scope="module")
def modules_daemon(tmp_path_factory):
    daemon = Pvfsd(tmp_path_factory.mktemp("t"), BUILD / "asan/pvfsd")
    yield daemon
    stop_and_judge([daemon])


@pytest.fixture
def shared_daemon(modules_daemon):
    """One daemon for many short tests, emptied before each."""
    daemon = modules_daemon
    for volume in daemon.call("bdev_pvfs_list"):
        daemon.call("bdev_pvfs_delete", name=volume["name"])
    for bdev in reversed(daemon.call("bdev_get_bdevs")):
        daemon.call(f"bdev_{bdev['product_name'].split()[0].lower()}_delete", name=bdev["name"])
    daemon.log_path.write_text("")
    return daemon


@pytest.fixture
def socket_path(daemon):
    """Volume `disk`: 16 MiB of memory."""
    return daemon.export("disk", daemon.add_memory_bdev("memory", 16))


@pytest.fixture
def connect(start_daemon):
    """Makes front ends, and closes them before the daemon stops."""
    clients = []

    def make(path, start=True, memory=64 << 20, **options):
        clients.append(Frontend(path, memory))
        if start:
            clients[-1].start(**options)
        return clients[-1]

    yield make
    for client in clients:
        client.close()
