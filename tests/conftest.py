import pytest

from harness.frontend import Frontend
from harness.process import BUILD
from harness.targets import Pvfsd


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="crash and outage tests at full length")


@pytest.fixture
def scale(request):
    """Chooses between a quick count and the full one."""
    return lambda quick, full: full if request.config.getoption("--long") else quick


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped: {report.longrepr}"
    return report


@pytest.fixture
def folder(tmp_path_factory):
    """Like tmp_path, and short enough for sockets."""
    return tmp_path_factory.mktemp("t")


@pytest.fixture
def start_daemon(folder):
    """Starts pvfsd under the sanitizers. Unless the test kills it, it must exit cleanly."""
    started = []

    def start(where=folder, program=BUILD / "asan/pvfsd", **options):
        where.mkdir(exist_ok=True)
        started.append(Pvfsd(where, program, **options))
        return started[-1]

    yield start
    statuses = [daemon.stop() for daemon in started if daemon.child.returncode is None]
    log = "".join({daemon.log_path: daemon.log for daemon in started}.values())
    print(log)
    assert not any(statuses)
    assert "Sanitizer" not in log
    assert "runtime error" not in log


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def socket_path(daemon):
    """Volume `disk`: 16 MiB of memory."""
    return daemon.export("disk", daemon.add_memory_bdev("memory", 16))


@pytest.fixture
def connect(start_daemon):
    """Makes front ends, and closes them before the daemon stops."""
    clients = []

    def make(path, start=True, **options):
        clients.append(Frontend(path))
        if start:
            clients[-1].start(**options)
        return clients[-1]

    yield make
    for client in clients:
        client.close()
