"""A subject is added to a copy of the collection as docs/contributing.md says: a package, its node half, a line."""

import shutil
from pathlib import Path

import pytest

from tests.cluster.outside import watching
from tools.lab.shell import CHECKOUT

FILES = {
    "controller.py.txt": "plugin_utils/_subjects/motd/__init__.py",
    "node.py.txt": "module_utils/_node/subjects/motd.py",
}


@pytest.mark.long
def test_a_new_subject_needs_nothing_else_and_shares_the_slot_and_the_restart(lab, tmp_path):
    for name in ("meta", "playbooks", "plugins", "roles"):
        shutil.copytree(CHECKOUT / name, tmp_path / name, symlinks=True)
    plugins = tmp_path / "plugins"
    (plugins / "plugin_utils/_subjects/motd").mkdir()
    for sample, place in FILES.items():
        shutil.copy(Path(__file__).with_name("new_subject") / sample, plugins / place)
    names = plugins / "plugin_utils/_subjects/__init__.py"
    names.write_text(names.read_text().replace('    "kube_proxy",\n', '    "kube_proxy",\n    "motd",\n'))

    def upgrade(**variables):
        variables |= {"slotwise_motd": "hello"}
        return lab.playbook(tmp_path / "playbooks/upgrade.yml", "--limit=w1", "-v", vars=variables, cwd=tmp_path).output

    with watching(lab) as effects:
        output = upgrade(slotwise_force_level="restart")
    assert "restart  motd: running none, wanted hello" in output
    assert "(item=MarkUnfinished, WriteMotd, RestartKubelet)" in output
    assert (lab.ssh("w1", "cat /run/motd"), effects.slots) == ("hello", [("w1", True), ("w1", False)])
    assert effects.restarted == ["w1 containerd", "w1 kubelet"]
    assert "Nothing to do." in upgrade()
