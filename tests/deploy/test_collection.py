"""The collection, as ansible-galaxy installs it, with nothing of the checkout in reach."""

import json
import os
import shutil

import pytest
import yaml

from harness.playbook import PlaybookError, playbook
from harness.process import BUILD, TOP, run

HERE = {"hosts": {"here": {"ansible_connection": "local", "ansible_become": False}}}


def from_archive(_folder):
    (archive,) = (BUILD / "collection").glob("*.tar.gz")
    return archive


def from_git(folder):
    repository = folder / "repository"
    for part in ("ansible", "grafana", "vhost-target"):
        shutil.copytree(TOP / part, repository / part, symlinks=True)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run(*git, *words)
    return f"git+file://{repository}"


@pytest.fixture(scope="module", params=[from_archive, from_git])
def installed(request, tmp_path_factory):
    """A folder in which `playbook` finds it."""
    folder = tmp_path_factory.mktemp("t")
    settings = ["LC_ALL=C.UTF-8", f"ANSIBLE_HOME={folder}/ansible"]
    command = ["ansible-galaxy", "collection", "install", "--offline", request.param(folder)]
    run("env", *settings, "sh", "-c", '"$@" </dev/null', "sh", *command)
    shutil.rmtree(folder / "repository", ignore_errors=True)
    return folder


def play(folder, book, inventory, *flags, **environment):
    nothing = {"ANSIBLE_LIBRARY": "/nonexistent", "ANSIBLE_MODULE_UTILS": "/nonexistent"}
    return playbook(folder, book, inventory, *flags, **nothing, **environment)


def test_it_is_whole_and_has_the_releases_version(installed):
    home = (installed / "ansible/collections/ansible_collections/pvfs/pvfs").resolve()
    assert all(path.resolve(strict=True).is_relative_to(home) for path in home.rglob("*"))
    version = json.loads((home / "MANIFEST.json").read_text())["collection_info"]["version"]
    assert run(BUILD / "bin/pvfsctl", "--version") == f"pvfsctl {version}\n"
    for part in ("dashboards", "provisioning", "rules.yml"):
        # If they differ, run make dashboards.
        run("diff", "-r", TOP / "grafana" / part, home / "roles/pvfs_monitoring/files" / part)


def test_its_playbook_runs_its_roles_and_their_modules(installed, request):
    def preflight(*flags):
        wrong = json.dumps({"pvfs_host_pools": [{"name": "a pool", "device": "/nonexistent"}]})
        flags = ["--tags=preflight", "--extra-vars", wrong, *flags]
        with pytest.raises(PlaybookError) as refusal:
            play(installed, "pvfs.pvfs.deploy", {"pvfs_hosts": HERE}, *flags)
        return str(refusal.value)

    said = preflight()
    if "from_git" in request.node.name:
        assert "There is no package" in said
        (package,) = (BUILD / "deb").glob("pvfs_*.deb")
        said = preflight("--extra-vars", json.dumps({"pvfs_host_package": str(package)}))
    print(said)
    last_task = said.rpartition("TASK [")[2]
    assert last_task.startswith("pvfs.pvfs.pvfs_host : Check the host, its drives")
    assert "Traceback" not in last_task
    assert "module_utils" not in last_task
    assert play(installed, "pvfs.pvfs.remove", {"all": HERE}, "--syntax-check") == 0


def test_a_playbook_of_ones_own_makes_storage(installed, daemon, folder):
    lists = {
        "pools": [{"name": "pool", "device": str(folder / "pool"), "size": "16M"}],
        "volumes": [{"name": "disk", "vm": "vm", "size": "4M"}],
        "shares": [],
        "vms": [],
    }
    book = [{"hosts": "all", "gather_facts": False, "tasks": [{"pvfs.pvfs.pvfs_storage": lists}]}]
    (folder / "book.yml").write_text(yaml.safe_dump(book))
    places = {"PATH": f"{BUILD}/bin:{os.environ['PATH']}", "PVFS_RUN_DIR": str(daemon.run_dir)}
    changes = [play(installed, folder / "book.yml", {"all": HERE}, **places) for _ in range(2)]
    assert changes == [1, 0]
    assert daemon.volume("disk")["size_bytes"] == 4 << 20
