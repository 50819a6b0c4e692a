"""The scheduled backup of the manual: encrypted, pruned, verified, and its age on show."""

import re

import pytest

from tests.age_keys import age_key
from tests.cluster.outside import refused, status, watching
from tools.lab import wait_for
from tools.lab.shell import run


@pytest.fixture
def variables(tmp_path):
    return {
        "slotwise_backup_file": f"{tmp_path}/backups/",
        "slotwise_backup_recipients": [age_key(tmp_path / "key")],
        "slotwise_backup_identity": tmp_path / "key",
        "slotwise_backup_keep": 1,
    }


def test_a_backup_is_never_in_the_clear_on_the_controller_and_replaces_the_last(lab, variables, tmp_path):
    lab.playbook("backup", vars=variables)
    (first,) = (tmp_path / "backups").iterdir()
    assert re.fullmatch(r"backup-kubernetes-10\.77\.0\.\d+-[0-9a-f]{8}-\d{8}T\d{6}Z\.tar\.age", first.name)

    (tmp_path / "ansible").mkdir()
    backup = lab.start_playbook("backup", vars=variables, env={"ANSIBLE_LOCAL_TEMP": str(tmp_path / "ansible")})
    seen = set()

    def look():
        # The last is the start of a key's PEM file in base64, as a backup has it.
        words = ("-e", "kubeadm-config", "-e", "BEGIN RSA", "-e", "LS0tLS1CRUdJTiBSU0EgUFJJVkFURS")
        search = ("grep", "-rls", "--exclude=*.pyc", *words, tmp_path / "ansible", tmp_path / "backups")
        seen.update(run(*search, check=False).split())
        return backup.returncode is not None

    wait_for("the backup", look, interval=0.02)
    assert (seen, f"Deleted, as slotwise_backup_keep is 1: {first.name}" in backup.wait().output) == (set(), True)
    assert first not in (tmp_path / "backups").iterdir()

    assert 0 <= status(lab)["last_backup"]["seconds"] < 600
    lab.playbook("plan", "--limit=w1", vars={"slotwise_metrics_file": tmp_path / "metrics"})
    assert re.search(r'(?m)^slotwise_backup_age_seconds\{cluster=".+"\} \d+$', (tmp_path / "metrics").read_text())

    with watching(lab) as effects:
        output = lab.playbook("verify_backup", vars=variables).output
    assert re.search(r"would restore.*\n.*etcd on cp1 read [\d,]+ objects: .*\d+ clusterroles", output), output
    assert (effects.changes, effects.writes) == ([], [])
    assert lab.ssh("cp1", "ls -A /var/lib/slotwise/snapshots | grep transit; pidof etcd | wc -w") == "1\n"


def test_a_backup_in_the_clear_is_refused_in_a_checkout(lab, tmp_path):
    run("git", "init", "--quiet", tmp_path)
    assert "git would pick it up" in refused(lab, "backup", slotwise_backup_file=f"{tmp_path}/backups/")
    assert not (tmp_path / "backups").exists()


def test_misspelt_recipients_give_no_backup_in_the_clear(lab, tmp_path):
    variables = {"slotwise_backup_file": f"{tmp_path}/backups/", "slotwise_backup_recipient": age_key(tmp_path / "key")}
    assert "did you mean slotwise_backup_recipients?" in refused(lab, "backup", **variables)
    assert not (tmp_path / "backups").exists()
