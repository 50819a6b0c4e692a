"""A run of 0.1.0 and one of this release, at the same time."""

import pytest

from tests.api.slots import leases, nodes
from tools.local.harness import mark


@pytest.mark.parametrize("strict_one", ["0.1.0", "this release"])
@pytest.mark.parametrize("store", ["leases", "local"])
def test_each_keeps_the_others_window_and_group_limit(first_release, client, world, project, roll, store, strict_one):
    db1, db2, web1, web2 = nodes(world, 4)
    project.inventory({db1: {}, db2: {}, web1: {}, web2: {}}, db={"hosts": {db1: {}, db2: {}}})
    releases = [{"ANSIBLE_COLLECTIONS_PATH": str(first_release / "playbooks/collections")}, {}]
    strict, lenient = releases if strict_one == "0.1.0" else reversed(releases)
    tasks, where = [mark(after="go")], {} if store == "leases" else {"kubeconfig": None}

    first = project.start(roll(tasks, window=2, limits={"db": 1}, **where), "--limit", db1, env=strict)
    project.sees(f"start {db1} work")
    second = project.start(roll(tasks, window=9, **where), "--limit", f"all:!{db1}", env=lenient)
    second.says(f"{db2} is waiting: group db is at its limit of 1, as")
    second.says(f"{web2} is waiting: the window of 2 is full, as")
    project.sees(f"start {web1} work")
    assert project.started() == [db1, web1]
    assert {record["version"] for record in leases(client).values()} == ({1} if store == "leases" else set())
    project.signal("go")
    first.ends(), second.ends()
    assert (sorted(project.started()), leases(client)) == ([db1, db2, web1, web2], {})
