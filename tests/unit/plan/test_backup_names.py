from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup import backup_names

DAY = 86400


def name(day, cluster="prod 10.0.0.1", uid="0123abcd-ef", *, is_good=True, is_encrypted=True):
    return backup_names.name(cluster, uid, day * DAY, is_good=is_good, is_encrypted=is_encrypted)


def test_a_name_has_the_clusters_and_cannot_leave_its_directory():
    assert name(1) == "backup-prod-10.0.0.1-0123abcd-19700102T000000Z.tar.age"
    assert name(1, "../a/b\n", is_good=False, is_encrypted=False).startswith("backup-..-a-b-0123abcd-")


def test_only_the_clusters_own_oldest_are_pruned():
    others = [name(1, "test"), name(1, uid="ffffffff"), "backup-19700101T000000Z.tar", f"{name(1)}.copy", "notes"]
    own = [name(2, is_encrypted=False), name(3), name(4)]
    assert backup_names.to_prune([*others, *own], name(5), keep=2) == own[:2]
    assert backup_names.to_prune([*others, *own], name(5), keep=5) == []


def test_incomplete_backups_and_those_from_the_future_push_out_no_good_one():
    there = [name(1, is_good=False), name(2), name(3, is_good=False), name(4, is_good=False), name(90), name(91)]
    assert backup_names.to_prune(there, name(5), keep=2) == [name(1, is_good=False)]
    assert backup_names.to_prune(there, name(5, is_good=False), keep=1) == []
