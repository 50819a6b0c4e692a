"""A control plane's files through the stages of a rotation, with real keys, on a temporary root."""

import base64
import errno
import io
import json
import os
import random
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations import credentials
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations import rotation as on_node
from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import x509 as ours
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.rotate import holdings, issuing, signing
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.rotate.record import Pair, Rotation, Stage
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.rotate.rotate_options import Thing
from tests.unit.plan.builders import authority, having, host, leaf
from tools.lab import pki

PKI = "/etc/kubernetes/pki"
ADMIN = "/etc/kubernetes/admin.conf"
KUBELET = "/var/lib/kubelet/pki/kubelet-client-current.pem"
STAGES = (Stage.TRUST, Stage.SWITCH, Stage.DROP)


@cache
def new_authority():
    return signing.new_authority(authority().certificate_pem, time.time())


@pytest.fixture
def rotation(programs, monkeypatch):
    """The new keys are elliptic, as those are quick to make."""
    new, server, admin = new_authority(), leaf("kube-apiserver", hosts=("10.0.0.1",)), leaf("admin")
    monkeypatch.setattr(signing, "_key_like", lambda _public: ec.generate_private_key(ec.SECP256R1()))
    contents = {
        f"{PKI}/ca.crt": authority().certificate_pem,
        f"{PKI}/ca.key": authority().key_pem,
        f"{PKI}/apiserver.crt": server.certificate_pem,
        f"{PKI}/apiserver.key": server.key_pem,
        f"{PKI}/other.crt": leaf("other", ca="corporate").certificate_pem,
        KUBELET: leaf("system:node:cp1").certificate_pem + leaf("system:node:cp1").key_pem,
        ADMIN: pki.kubeconfig("https://10.0.0.1:6443", authority(), admin),
        "/root/.kube/config": pki.kubeconfig("https://10.0.0.1:6443", authority(), admin),
    }
    for path, content in contents.items():
        files.remove(path)
        files.write(path, content)
    return Rotation({Thing.CA: Pair(authority().certificate_pem, new.public)})


def observed():
    return having(host("cp1"), credentials.FindCredentials("/etc/ssl/etcd/ssl").find())


def replacements_for(rotation, stage):
    behind = [holding for holding in holdings.of_host(observed(), rotation) if holding.reached < stage]
    keys = {Thing.CA: on_node.Keys(authority().key_pem, new_authority().key)}
    return issuing.IssueCredentials(rotation, stage, behind, None, keys).replacements()


def writes_for(rotation, stage):
    return credentials.writes_of(replacements_for(rotation, stage))


def take(rotation, *stages):
    for stage in stages:
        files.apply(writes_for(rotation, stage))


def embedded(setting):
    config = yaml.safe_load(Path(ADMIN).read_text())
    return base64.b64decode({**config["clusters"][0]["cluster"], **config["users"][0]["user"]}[setting]).decode()


def pairs():
    read = files.read
    return [
        (read(f"{PKI}/ca.crt"), read(f"{PKI}/ca.key")),
        (read(f"{PKI}/apiserver.crt"), read(f"{PKI}/apiserver.key")),
        (read(KUBELET), read(KUBELET)),
        (embedded("client-certificate-data"), embedded("client-key-data")),
    ]


def assert_all_is_of(ca):
    assert files.read(f"{PKI}/ca.crt") == embedded("certificate-authority-data") == ca
    for certificates, key in pairs():
        (certificate,) = x509.load_pem_x509_certificates(certificates.encode())
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(ca.encode()))
        private = serialization.load_pem_private_key(key.encode(), None, unsafe_skip_rsa_key_validation=True)
        assert certificate.public_key() == private.public_key()


def test_each_stage_is_read_from_the_files_and_ends_with_only_the_new(rotation):
    before, reached = pairs(), []
    for stage in STAGES:
        reached.append(holdings.reached_by_thing(observed(), rotation)[Thing.CA])
        take(rotation, stage)
        assert writes_for(rotation, stage) == []

    assert reached == [Stage.BEGIN, Stage.TRUST, Stage.SWITCH]
    assert_all_is_of(new_authority().public)
    assert files.read("/root/.kube/config") == files.read(ADMIN)
    assert all(old[1] != new[1] for old, new in zip(before, pairs(), strict=True))
    assert ours.load(files.read(f"{PKI}/apiserver.crt"))[0].names == ["10.0.0.1"]
    assert files.read(f"{PKI}/other.crt") == leaf("other", ca="corporate").certificate_pem


def test_after_the_switch_a_client_of_only_the_old_ca_can_verify_the_server(rotation):
    take(rotation, Stage.TRUST, Stage.SWITCH)

    served, link = ours.load(files.read(f"{PKI}/apiserver.crt"))

    assert served.signed_by([link]) and link.signed_by(ours.load(authority().certificate_pem))


@pytest.mark.parametrize("seed", range(6))
def test_a_stage_that_was_cut_off_after_any_write_is_completed(rotation, seed):
    chance = random.Random(seed)
    for stage in STAGES:
        writes = writes_for(rotation, stage)
        files.apply(writes[: chance.randrange(len(writes))])
        take(rotation, stage)

    assert_all_is_of(new_authority().public)


@pytest.mark.parametrize("done", [0, 1, 2])
def test_taking_it_back_from_any_stage_ends_with_only_the_original(rotation, done):
    take(rotation, *STAGES[:done])

    take(rotation.taken_back(), *STAGES)

    assert_all_is_of(authority().certificate_pem)


def test_a_bundle_keeps_its_other_cas_and_its_comment(rotation):
    corporate = authority("corporate").certificate_pem
    Path(f"{PKI}/ca.crt").write_text(
        f"# ours\n{authority().certificate_pem}{corporate}".replace("\n", "\r\n"), newline=""
    )

    take(rotation, *STAGES)

    assert files.read(f"{PKI}/ca.crt") == f"# ours\r\n{new_authority().public}{corporate}"


def test_a_certificate_is_found_wherever_a_manifest_names_it(rotation):
    files.write("/srv/tls/webhook.pem", leaf("webhook").certificate_pem)
    files.write("/etc/kubernetes/manifests/own.yaml", "command: [--cert=/srv/tls/webhook.pem]")
    os.chmod("/srv/tls/webhook.pem", 0o640)

    take(rotation, *STAGES)

    (issued,) = ours.load(files.read("/srv/tls/webhook.pem"))
    assert issued.signed_by(ours.load(new_authority().public))
    assert issued.public_key == ours.load(leaf("webhook").certificate_pem)[0].public_key
    assert os.stat("/srv/tls/webhook.pem").st_mode & 0o777 == 0o640


def test_no_private_key_is_reported(rotation):
    found = credentials.FindCredentials("/etc/ssl/etcd/ssl").find()

    assert found.found and "PRIVATE" not in json.dumps([vars(each) for each in found.found])


def test_an_extension_changes_only_the_copies_of_the_ca(rotation):
    old, before = authority().certificate_pem, pairs()[1:]
    later = time.time() + 86400
    extended = signing.extended_authority(old, authority().key_pem, later)
    assert extended == signing.extended_authority(old, authority().key_pem, later)

    take(replace(rotation, pairs={Thing.CA: Pair(old, extended)}, extends=True), Stage.TRUST)

    assert_all_is_of(extended)
    assert pairs()[1:] == before


def test_a_ca_names_all_that_it_has_replaced():
    first = authority().certificate_pem
    second = new_authority().public
    third = signing.new_authority(second, time.time()).public

    assert ours.replaced_hashes(third) == ours.key_hashes(first + second)
    assert ours.replaced_hashes(third + second) == ours.key_hashes(first)


def test_a_key_that_does_not_fit_its_ca_begins_nothing():
    task = issuing.MakeKeys(
        Rotation({Thing.CA: Pair(authority().certificate_pem)}), 0, {Thing.CA: on_node.Keys(leaf("admin").key_pem)}
    )

    with pytest.raises(SlotwiseError, match="does not fit"):
        task.run()


@pytest.mark.parametrize("serial", [0, 7])
@pytest.mark.filterwarnings("ignore:Parsed a")
def test_an_extended_ca_keeps_its_serial_number(serial):
    (model,) = ours.load(authority().certificate_pem)
    key = serialization.load_pem_private_key(authority().key_pem.encode(), None)
    name = model.parsed.subject
    old = signing._sign(model, name, key.public_key(), (name, key), (model.begins, model.expires), [], serial)

    (extended,) = ours.load(signing.extended_authority(old, authority().key_pem, time.time()))

    assert extended.parsed.serial_number == serial


@pytest.mark.parametrize("has_kubeconfig", [False, True])
def test_a_leavers_certificate_with_no_key_beside_it_is_not_signed_again(rotation, has_kubeconfig):
    path = f"{PKI}/alice.crt"
    files.write(path, leaf("alice").certificate_pem)
    if has_kubeconfig:
        files.write("/etc/kubernetes/alice.conf", f"users:\n- user:\n    client-certificate: {path}\n")
    assert [stray.path for stray in holdings.strays(observed(), rotation)] == [path]

    take(rotation, *STAGES)

    assert files.read(path) == leaf("alice").certificate_pem
    assert holdings.reached_by_thing(observed(), rotation) == {Thing.CA: Stage.RENAME}


def test_a_certificate_that_a_services_kubeconfig_names_is_signed_again(rotation):
    files.write(f"{PKI}/agent.crt", leaf("agent").certificate_pem)
    files.write("/etc/kubernetes/agent.conf", f"users:\n- user:\n    client-certificate: {PKI}/agent.crt\n")
    files.write("/etc/kubernetes/manifests/own.yaml", "command: [--kubeconfig=/etc/kubernetes/agent.conf]")

    take(rotation, *STAGES)

    assert ours.load(files.read(f"{PKI}/agent.crt"))[0].signed_by(ours.load(new_authority().public))


def switch(rotation):
    take(rotation, Stage.TRUST)
    return on_node.ReplaceCredentials(
        checks=[],
        stage="SWITCH",
        components={},
        restarts_kubelet=True,
        kubelet_url=None,
        restarts_stacked_etcd=False,
        restarts_etcd_service=False,
        other_pods=None,
        quorum=None,
        timeout=1,
        replacements=replacements_for(rotation, Stage.SWITCH),
    )


@pytest.fixture
def kubelet_orders(programs, monkeypatch):
    monkeypatch.setattr(on_node, "await_health", lambda *_: None)
    monkeypatch.setattr(on_node, "restart_kubelet", lambda: programs.commands.append("systemctl start kubelet"))
    return lambda: [line.split()[1] for line in programs.commands if line.endswith(("stop kubelet", "start kubelet"))]


def test_a_new_key_is_closed_to_others_and_its_certificate_is_not(rotation, kubelet_orders):
    modes = {f"{PKI}/apiserver.key": 0o640, ADMIN: 0o640, f"{PKI}/apiserver.crt": 0o644}
    for path in modes:
        os.chmod(path, 0o644)

    switch(rotation).run()

    assert {path: os.stat(path).st_mode & 0o777 for path in modes} == modes


def test_the_kubelet_is_started_though_the_write_and_the_rollback_fail(rotation, kubelet_orders, monkeypatch):
    change = switch(rotation)
    rename = os.replace

    def failing(source, target):
        if target == f"{PKI}/ca.key":
            raise OSError(errno.EIO, "Input/output error")
        rename(source, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(NodeError, match="did not help"):
        change.run()

    assert kubelet_orders() == ["stop", "start", "stop", "start"]


def test_a_full_disk_stops_nothing(rotation, kubelet_orders, root):
    change = switch(rotation)
    before = files.tree("/etc/kubernetes")
    root.set_disk_usage(root.get_disk_usage().used + 3000)

    with pytest.raises(NodeError, match="cannot be replaced: No space"):
        change.run()

    assert (kubelet_orders(), files.tree("/etc/kubernetes")) == ([], before)


def test_an_immutable_file_stops_nothing(rotation, kubelet_orders, monkeypatch):
    change = switch(rotation)

    def immutable(path, _mode):
        if path == f"{PKI}/ca.key":
            raise OSError(errno.EPERM, "Operation not permitted")
        return io.BytesIO()

    monkeypatch.setattr(on_node, "open", immutable, raising=False)
    with pytest.raises(NodeError, match=r"ca\.key cannot be replaced"):
        change.run()

    assert kubelet_orders() == []


def test_a_stage_that_another_run_has_opened_stops_a_plan_that_waited(rotation):
    finder = credentials.FindCredentials("/etc/ssl/etcd/ssl")
    check = on_node.RequireUnchanged({}, finder, finder.find())
    assert not check.run().changed

    files.write(f"{paths.PREVIOUS_ROTATION}/index.json", files.record(open=True, mark="DROP"))

    with pytest.raises(NodeError, match="Another run"):
        check.run()


def test_keys_from_two_hosts_reach_one_step(programs):
    values = {}
    for thing in ("ca", "service_account_key"):
        files.write(paths.ROTATION_KEYS, files.record(keys={thing: {"old": "old", "new": thing}}))
        values |= on_node.ReadKeys([thing]).run().values

    task = issuing.IssueCredentials(Rotation({}), Stage.SWITCH, [], None).with_values(values)

    assert task.keys == {thing: on_node.Keys("old", thing.value) for thing in (Thing.CA, Thing.SERVICE_ACCOUNT_KEY)}


def test_a_host_is_sent_only_the_new_keys_that_it_keeps():
    values = {"record": "{}", "new_keys": {"ca": "one", "etcd_ca": "two"}}

    sent = on_node.BeginRotation({"etcd_ca": "/ca-key.pem"}).with_values(values)

    assert sent.new_keys == sent.with_values({}).new_keys == {"etcd_ca": "two"}
