import shutil

from ansible_collections.slotwise.kube.plugins.module_utils._node.system import resources

MEMINFO = """MemTotal:        1000 kB
MemFree:          100 kB
Active(anon):     300 kB
Inactive(anon):   100 kB
Active(file):     150 kB
Inactive(file):   250 kB
Unevictable:       50 kB
HugePages_Total:    0
"""


def test_what_is_left_is_counted_as_the_kubelet_counts_it(tmp_path):
    (tmp_path / "sys/kernel").mkdir(parents=True)
    (tmp_path / "sys/kernel/pid_max").write_text("4096\n")
    (tmp_path / "loadavg").write_text("0.10 0.20 0.30 2/96 1234\n")
    (tmp_path / "meminfo").write_text(MEMINFO)
    free = resources.free(str(tmp_path), str(tmp_path / "absent"), tmp_path)
    assert (free["memory.available"], free["pid.available"]) == ([400 * 1024, 1000 * 1024], [4000, 4096])
    assert free["nodefs.available"][1] == shutil.disk_usage(tmp_path).total
    assert "imagefs.available" not in free
