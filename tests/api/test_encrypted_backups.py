"""Backups against the real `age` and `git`, and a backup's keys against what a real API server has encrypted."""

import base64
import os
import subprocess
import tracemalloc

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd_gateway import Gateway
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import (
    HostUnreachable,
    Problems,
    SlotwiseError,
    redact,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup import backup_keys
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup.backup_options import BackupOptions
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import backup_destination, backup_file
from tests.age_keys import age_key, ssh_key
from tests.api.test_snapshot_data import snapshot as snapshot_of
from tests.unit.run.test_backup_file import CONTENTS, HEAD, HOST, snapshot
from tools.lab.apiserver import Api
from tools.lab.shell import run


def options(**variables):
    problems = Problems()
    given = BackupOptions(**problems.read_fields(BackupOptions, {f"slotwise_{k}": v for k, v in variables.items()}.get))
    problems.check()
    return given


def encrypted(path, typed_recipients, mebibytes=0, pieces=None):
    recipients = options(backup_recipients=typed_recipients).recipients
    size = len(HEAD) + (mebibytes << 20) + 32
    return backup_file.write(path, size, pieces or snapshot(mebibytes), CONTENTS, recipients=recipients)


def test_each_recipient_opens_it_with_age_and_with_us(tmp_path):
    of_age, of_ssh = age_key(tmp_path / "age"), ssh_key(tmp_path / "ssh")
    path = encrypted(tmp_path / "b.tar.age", f"\ufeff# The team\r\n{of_age.upper()}\r\n\r\n{of_ssh}\r\n")
    assert b"cp1" not in path.read_bytes()[1000:]
    for name in ("age", "ssh"):
        (tmp_path / f"{name}-out").mkdir()
        script = f"age -d -i ../{name} ../b.tar.age | tar -x && sha256sum -c SHA256SUMS"
        subprocess.run(script, shell=True, cwd=tmp_path / f"{name}-out", check=True)
        (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + (tmp_path / name).read_bytes().replace(b"\n", b"\r\n"))
        os.utime(path)
        found = backup_file.read(path, "b", str(tmp_path / "saved"))
        assert (found.hosts, b"".join(backup_file.pieces_of(found))) == ({"cp1": HOST}, b"".join(snapshot()))


def test_it_is_written_in_a_stream(tmp_path):
    key = age_key(tmp_path / "key")
    tracemalloc.start()
    encrypted(tmp_path / "b.tar.age", [key], 64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_a_snapshot_that_breaks_off_or_is_damaged_leaves_no_file(tmp_path):
    def breaking_off():
        yield HEAD
        raise HostUnreachable("gone")

    key = age_key(tmp_path / "key")
    with pytest.raises(HostUnreachable):
        encrypted(tmp_path / "b.tar.age", key, pieces=breaking_off())
    with pytest.raises(SlotwiseError, match="came damaged"):
        encrypted(tmp_path / "b.tar.age", key, pieces=[HEAD, bytes(32)])
    assert [path.name for path in tmp_path.iterdir()] == ["key"]


def test_what_keeps_it_closed_is_named(tmp_path):
    path = encrypted(tmp_path / "b.tar.age", age_key(tmp_path / "key"))
    age_key(tmp_path / "other")
    ssh_key(tmp_path / "locked", "-t", "ed25519", "-N", "a passphrase")
    (tmp_path / "short.age").write_bytes(path.read_bytes()[:-100])
    causes = {"": "Name the file of its key", "other": "not encrypted to the key", "none": "cannot be read"}
    causes |= {"locked": "without a passphrase", "locked.pub": "has no private key"}
    for identity, cause in causes.items():
        with pytest.raises(SlotwiseError, match=cause):
            backup_file.read(path, "b", identity and str(tmp_path / identity))
    with pytest.raises(SlotwiseError, match="corrupt or truncated"):
        backup_file.read(tmp_path / "short.age", "b", str(tmp_path / "key"))
    with pytest.raises(SlotwiseError, match="exists and is encrypted"):
        backup_destination.choose(str(path), CONTENTS["ca"], replaces=True)


@pytest.mark.parametrize("variable", ["backup_recipients", "backup_identity"])
def test_a_private_key_in_a_variable_is_refused_and_not_shown(tmp_path, variable):
    age_key(tmp_path / "age")
    ssh_key(tmp_path / "ssh")
    for name, line in (("age", -1), ("ssh", 1)):
        text = (tmp_path / name).read_text()
        for typed in (text, text.splitlines()[-1] if name == "age" else text.strip()):
            with pytest.raises(SlotwiseError) as refusal:
                options(**{variable: typed})
            assert text.splitlines()[line][20:36] not in redact(str(refusal.value))


def test_a_backup_in_the_clear_is_kept_out_of_git(tmp_path):
    run("git", "init", "--quiet", tmp_path / "inventory")
    (tmp_path / "inventory/.gitignore").write_text("/backups/\n*.tar\n")
    (tmp_path / "link").symlink_to(tmp_path / "inventory")
    for place in ("inventory/backups/b.tar", "inventory/backups/new/:b", "outside/b.tar"):
        backup_destination.require_out_of_git(tmp_path / place)
    for place in ("inventory/b", "inventory/new/b.tar", "link/b"):
        with pytest.raises(SlotwiseError, match="git would pick it up"):
            backup_destination.require_out_of_git(tmp_path / place)


def configuration(secret):
    resources = {"secrets": "secretbox", "configmaps": "aescbc", "serviceaccounts": "aesgcm"}
    keys = {"keys": [{"name": "key", "secret": base64.b64encode(secret).decode()}]}
    entries = [{"resources": [name], "providers": [{algorithm: keys}]} for name, algorithm in resources.items()]
    header = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
    return yaml.safe_dump({**header, "resources": entries})


def test_only_the_right_keys_open_what_an_api_server_has_encrypted(tmp_path):
    (tmp_path / "keys.yaml").write_text(configuration(b"a" * 32))
    with Api(tmp_path / "api", flags=[f"--encryption-provider-config={tmp_path}/keys.yaml"]) as api:
        for kind in ("secret generic", "configmap", "serviceaccount"):
            for name in ("kept", "deleted"):
                api.kubectl("create", *kind.split(), name)
        api.kubectl("delete", "secret", "deleted")
        source = snapshot_of(Gateway([api.etcd_url], None, None, None), tmp_path / "etcd.db")

    with backup_file.database_of(source) as database:
        right = backup_keys.try_keys(database, configuration(b"a" * 32))
        wrong = [backup_keys.try_keys(database, text) for text in (configuration(b"b" * 32), None, "resources: 5")]
    assert (right.opened.keys(), right.closed) == ({"secretbox:key", "aescbc:key", "aesgcm:key"}, {})
    assert right.opened["secretbox:key"] == 1
    assert [(trial.opened, trial.closed) for trial in wrong] == [({}, right.opened)] * 3
