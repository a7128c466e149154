"""Dependencies point one way: there is no circle among the files, or among the folders.

A file and its header count as one. It depends on what it includes, and on the files that define
the symbols which its object needs.
"""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from harness.process import BUILD, TOP, run

TREES = ["spdk-bdev-pvfs", "vhost-target/daemon", "vhost-target/domain"]
# Where an #include is looked for after the file's own folder, as in mk/host.mk and mk/domain.mk.
INCLUDE_PATH = [
    *TREES,
    "spdk-bdev-pvfs/include",
    "spdk-bdev-pvfs/spdk",
    "spdk-bdev-pvfs/support",
    "vhost-target/daemon/flags",
]
FILES = sorted(path.relative_to(TOP) for tree in TREES for path in (TOP / tree).rglob("*.[ch]"))


def includes():
    """Yields (user, used, reason) for each #include of one of FILES."""
    for file in FILES:
        for name in re.findall(r'^#include "(.+)"', (TOP / file).read_text(), re.MULTILINE):
            candidates = (Path(folder, name) for folder in [file.parent, *INCLUDE_PATH])
            if header := next((path for path in candidates if path in FILES), None):
                yield file, header, f"#include {name}"


def references():
    """Yields (user, used, symbol) for each symbol that one of FILES takes from another."""
    sources = {str(BUILD / f"obj/{file}.o"): file for file in FILES if file.suffix == ".c"}
    definers, needs = {}, []
    listing = run("nm", "--extern-only", "--portability", "--print-file-name", *sources)
    for path, symbol, kind in re.findall(r"^(.+\.o): (\S+) (\w)", listing, re.MULTILINE):
        if kind in "Uvw":
            needs.append((sources[path], symbol))
        else:
            definers[symbol] = sources[path]
    for file, symbol in needs:
        if symbol in definers:
            yield file, definers[symbol], symbol


def circles(dependencies, group):
    """Describes the shortest circle through each group of files that is on one."""
    graph = defaultdict(dict)
    for user, used, reason in dependencies:
        if group(user) != group(used):
            graph[group(user)].setdefault(group(used), f"{user.name}: {reason}")

    found = {}
    for start in sorted(graph):
        routes, seen = [[start]], {start}
        for route in routes:
            neighbours = graph.get(route[-1], {})
            if start in neighbours:
                steps = zip(route, [*route[1:], start], strict=True)
                text = "\n".join(f"  {a} -> {b} ({graph[a][b]})" for a, b in steps)
                found.setdefault(frozenset(route), text)
                break
            routes += [[*route, node] for node in neighbours if node not in seen]
            seen.update(neighbours)
    return list(found.values())


def by_file(path):
    return path.with_suffix("")


def by_folder(path):
    return path.parent


@pytest.fixture(scope="module")
def dependencies():
    included, referenced = list(includes()), list(references())
    assert included
    assert referenced
    return referenced + included


@pytest.mark.parametrize("group", [by_file, by_folder])
def test_there_is_no_circle(dependencies, group):
    if found := circles(dependencies, group):
        pytest.fail("\n".join(f"A circle:\n{text}" for text in found), pytrace=False)


def test_a_circle_is_found():
    a, b, c = Path("x/a.c"), Path("y/b.c"), Path("x/c.c")
    chain = [(a, a.with_suffix(".h"), "its header"), (a, b, "b"), (b, c, "c")]
    assert not circles(chain, by_file)
    assert len(circles(chain, by_folder)) == 1
    assert len(circles([*chain, (c, a.with_suffix(".h"), "a")], by_file)) == 1
