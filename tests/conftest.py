import pytest

from harness.frontend import Frontend
from harness.process import BUILD
from harness.targets import Pvfsd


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

    def start(**options):
        started.append(Pvfsd(folder, BUILD / "asan/pvfsd", **options))
        return started[-1]

    yield start
    statuses = [daemon.stop() for daemon in started if daemon.child.returncode is None]
    log = started[-1].log if started else ""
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
