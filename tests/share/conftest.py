import pytest

from harness.frontend import Feature, Frontend
from harness.fuse import Fuse
from harness.process import BUILD
from harness.share import Share


@pytest.fixture
def shared(folder):
    (folder / "shared").mkdir()
    return folder / "shared"


@pytest.fixture
def serve(folder, shared):
    """Starts confined servers under the sanitizers, and gives a mounted client of each."""
    clients = []

    def start(*flags, queues=2, decline=Feature.NONE, **options):
        program = BUILD / "asan/pvfs-share"
        server = Share(folder, shared, *flags, tag=f"s{len(clients)}", program=program, **options)
        clients.append(Fuse(Frontend(server.socket), queues, decline))
        clients[-1].server = server
        return clients[-1]

    yield start
    for client in clients:
        client.frontend.close()
        killed = client.server.child.returncode is not None
        status = client.server.child.wait(30)
        print(client.server.log)
        assert killed or status == 0


@pytest.fixture
def unprivileged(serve):
    """A server with no sandbox, to which the permissions of its own files apply."""
    return serve("--sandbox=none", "--modcaps=-dac_override:-fowner")


@pytest.fixture
def fuse(serve):
    return serve("--posix-acl")
