import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.certificates import RenewCertificates
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReconfigureComponents,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_client import (
    EtcdCertificates,
    EtcdClientFiles,
    InstallCertificate,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import x509
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.etcd.etcd_client import EtcdConsumers
from tests.unit.plan.builders import (
    authority,
    cluster,
    control_plane,
    host,
    leaf,
    plan,
    reasons,
    refusal,
    task_of,
    tasks,
)


def restarted(decided):
    return [each.name for each in task.components] if (task := task_of(decided, ReconfigureComponents)) else []


@pytest.mark.parametrize(
    ("name", "restarts"),
    [
        ("apiserver", []),
        ("etcd_server", []),
        ("admin_conf", []),
        ("front_proxy_client", ["kube-apiserver"]),
        ("scheduler_conf", ["kube-scheduler"]),
    ],
)
def test_a_renewal_restarts_only_the_component_that_needs_it(name, restarts):
    assert reasons(plan(host("cp1", control_plane=control_plane(**{name: leaf("a", 300)})))) == []
    decided = plan(host("cp1", control_plane=control_plane(**{name: leaf("a", 10)})))
    assert (restarted(decided), "RestartKubelet" in tasks(decided), decided.needs_slot) == (
        restarts,
        False,
        True,
    )


def test_the_validity_period_is_read_only_where_a_renewal_depends_on_it():
    odd = cluster(config={"controlPlaneEndpoint": "api:6443", "certificateValidityPeriod": "a year"})
    idle = plan(host("cp1", control_plane=control_plane(apiserver=leaf("a", 300))), odd)
    assert (reasons(idle), list(idle.refusals)) == ([], [])


def test_an_upgrade_stands_in_for_the_restart():
    upgrading = host("cp1", {"kube_version": "1.34.0"}, control_plane=control_plane(scheduler_conf=leaf("a", 10)))
    assert (task_of(plan(upgrading), RenewCertificates).certificates, restarted(plan(upgrading))) == (
        ["scheduler.conf"],
        [],
    )


def test_an_external_ca_and_a_ca_near_its_end_are_told_of():
    plane = dataclasses.replace(
        control_plane(apiserver=leaf("a", 10)), signs=[], authorities={"ca": leaf("ca", 100).certificate_pem}
    )
    decided = plan(host("cp1", control_plane=plane))
    assert decided.changes == ()
    assert [note.split(";")[0].split(",")[0] for note in decided.notes] == [
        "the certificate authority ca expires in 99 days",
        "certificate apiserver expires in 9 days",
    ]


def test_names_are_compared_as_addresses_and_without_case():
    plane = control_plane(apiserver=leaf("a", hosts=("api.example", "2001:db8::1")))
    sans = {"supplementary_addresses_in_ssl_keys": ["API.example", "2001:DB8:0::1"]}
    assert reasons(plan(host("cp1", sans, control_plane=plane))) == []


def client(identity, key=None, linked=()):
    public = x509.load((key or identity).certificate_pem)[0].public_key
    pair = EtcdClientFiles(
        "/node.pem",
        "/key.pem",
        "/ca.pem",
        identity.certificate_pem,
        public,
        authority("etcd").certificate_pem,
        list(linked),
    )
    return {"node": pair, "shared": EtcdClientFiles("", "", "")}


def test_any_certificate_of_the_etcd_ca_will_do_whatever_its_names():
    adopted = client(leaf("someone-else", hosts=("localhost",), ca="etcd"), linked=["/etc/calico/certs"])
    assert reasons(plan(host("w1", {"calico_datastore": "etcd"}, etcd_clients=adopted))) == []


def test_only_direct_clients_get_one_and_the_cluster_can_say_who_is():
    assert reasons(plan(host("w1", {"kube_network_plugin": "flannel", "calico_datastore": "etcd"}))) == []
    calico = cluster(of_subjects=(EtcdConsumers(("calico",)),))
    assert task_of(plan(host("w1"), calico), InstallCertificate).consumers == ["/etc/calico/certs"]
    assert reasons(plan(host("w1", {"slotwise_etcd_client": False}), calico)) == []


def test_broken_links_are_fixed_without_a_new_certificate():
    decided = plan(host("w1", {"calico_datastore": "etcd"}, etcd_clients=client(leaf("a", ca="etcd"))))
    assert tasks(decided) == ["InstallCertificate"]


@pytest.mark.parametrize(("days", "steps"), [(365, []), (1, ["InstallCertificate"])])
def test_the_network_plugin_may_have_another_certificate_than_the_api_server_while_that_is_sound(days, steps):
    clients = client(leaf("own", ca="etcd", days=days), linked=["/etc/calico/certs"])
    clients["apiserver"] = client(leaf("first", ca="etcd"))["node"]
    assert tasks(plan(host("cp1", {"calico_datastore": "etcd"}, etcd_clients=clients))) == steps


def test_an_unreadable_ca_is_an_error():
    signer = host("cp1")
    authorities = signer.fact(EtcdCertificates).authorities
    authorities["stacked"] = dataclasses.replace(authorities["stacked"], certificate="junk")
    assert "missing or damaged" in refusal(plan(host("w1", {"slotwise_etcd_client": True}), references=[signer]))
