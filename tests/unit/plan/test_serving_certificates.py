"""Kubelet serving certificates: which requests are approved, and when the API servers verify."""

import dataclasses
import ipaddress
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReconfigureComponents,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet_change import RestartKubelet
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.serving_certificate import (
    ServingCertificate,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.node_pods import NodePod
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components import (
    kernel_defaults,
    serving_certificates,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.kubelet import serving_requests
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.kubelet.serving_certificate import ServingRequests
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.kubelet.serving_requests import ServingRequest
from tests.unit.plan import builders
from tests.unit.plan.builders import (
    ADDRESSES,
    UNIT,
    having,
    host,
    kubelet,
    leaf,
    plan,
    reasons,
    refusal,
    task_of,
    tasks,
)

ON = {"kubelet_rotate_server_certificates": True}
VERIFIES = "--kubelet-certificate-authority"
KEY = ec.generate_private_key(ec.SECP256R1())
CONFIG = {"controlPlaneEndpoint": "10.0.0.100:6443", "networking": {"podSubnet": "10.244.0.0/16"}}


def cluster(*requests, **changes):
    return builders.cluster(config=CONFIG, of_subjects=(ServingRequests({"w1": list(requests)}),), **changes)


def request(*names, subject="CN=system:node:w1,O=system:nodes", more=(), **changes):
    asked = [x509.IPAddress(ipaddress.ip_address(name)) if name[0].isdigit() else x509.DNSName(name) for name in names]
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name.from_rfc4514_string(subject))
    if asked or more:
        builder = builder.add_extension(x509.SubjectAlternativeName([*asked, *more]), critical=False)
    pem = builder.sign(KEY, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
    usages = ("digital signature", "server auth")
    usual = ServingRequest("csr-1", "w1", time.time() + 10**6, True, False, ("system:nodes",), usages, pem)
    return dataclasses.replace(usual, **changes)


def serving(name, variables=ON, flags="", **changes):
    if name.startswith("cp"):
        plane = builders.control_plane()
        manifest = plane.manifests["kube-apiserver"].replace("=10.0.0.1", f"=10.0.0.1{flags}")
        changes["control_plane"] = dataclasses.replace(plane, manifests=plane.manifests | {"kube-apiserver": manifest})
    asking = kubelet(config="cgroupDriver: systemd\nserverTLSBootstrap: true\n", kubespray=True)
    certificate = ServingCertificate(leaf(f"system:node:{name}", hosts=(ADDRESSES[name],)).certificate_pem)
    return having(host(name, variables, kubelet=asking, **changes), certificate)


def whole(*hosts):
    state = serving_certificates.surveyed(cluster(), hosts)
    return builders.whole_plan(hosts, state, Goal.UPGRADE)


def said(changes):
    return " ".join(change.reason for change in changes)


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        (request("w1", "10.0.0.11"), None),
        (request("w1", "10.0.0.12"), "10.0.0.12 is not known"),
        (request("w1", "w2"), "w2 is not known"),
        (request("10.0.0.100"), "10.0.0.100 is not known"),
        (request("*.default.svc"), "*.default.svc is not known"),
        (request("127.0.0.1"), "127.0.0.1 is not known"),
        (request(), "other than DNS names"),
        (request("w1", more=[x509.UniformResourceIdentifier("spiffe://a")]), "other than DNS names"),
        (request("w1", subject="CN=system:node:w2,O=system:nodes"), "its subject"),
        (request("w1", subject="CN=system:node:w1,O=system:nodes,O=system:masters"), "its subject"),
        (request("w1", groups=()), "its subject"),
        (request("w1", usages=("digital signature", "server auth", "client auth")), "not for serving alone"),
        (request("w1", pem="damaged"), "not signed"),
    ],
)
def test_only_a_hosts_own_names_are_approved_even_if_it_has_given_itself_others(asked, why):
    one = host("w1", hostname="*.default.svc")
    claims = dataclasses.replace(one.facts.system, addresses=["10.0.0.11", "10.0.0.12", "10.0.0.100", "127.0.0.1"])
    flaw = asked.flaw(serving_requests.own_names(host("w1", hostname="*.default.svc", system=claims), cluster()))
    assert why in flaw if why else flaw is None


def test_the_kubelets_restart_is_confirmed_only_after_its_request_is_approved():
    decided = plan(host("w1", ON), cluster(request("w1")))
    order = [name for name in tasks(decided) if name in ("RestartKubelet", "ApproveServingRequest", "Confirm")]
    assert order == ["RestartKubelet", "ApproveServingRequest", "Confirm"]
    assert task_of(decided, RestartKubelet).is_confirmed_later
    assert task_of(decided, serving_requests.ApproveServingRequest).earlier == ("csr-1",)


def test_a_renewal_is_approved_with_no_slot_and_a_bad_or_outdated_request_is_not():
    assert reasons(plan(serving("w1"), cluster(request("w1")))) == [
        "api: its kubelet's request csr-1 for a serving certificate is approved"
    ]
    assert reasons(plan(serving("w1"), cluster(request("w1", created=0)))) == []
    decided = plan(serving("w1"), cluster(request("w2")))
    assert (reasons(decided), "is not approved: w2 is not known" in decided.findings[0].message) == ([], True)
    assert reasons(plan(serving("w1", {}), cluster(request("w1")))) == []


def test_what_could_not_be_approved_is_refused_before_the_restart():
    assert "may not approve one" in refusal(plan(host("w1", ON), builders.cluster()))
    state = cluster()
    cloudy = dataclasses.replace(state.nodes["w1"], addresses=("10.0.0.11", "203.0.113.7"))
    state = dataclasses.replace(state, nodes={**state.nodes, "w1": cloudy})
    assert "203.0.113.7" in refusal(plan(host("w1", ON), state))
    assert plan(host("w1", ON | {"access_ip": "203.0.113.7"}), state).refusals == ()


def test_the_api_server_verifies_only_once_every_kubelet_has_its_certificate():
    coming = whole(serving("cp1"), serving("w1"), host("w2", ON))
    assert (said(coming.hosts["cp1"].changes), coming.has_next_step) == ("", True)
    assert VERIFIES in said(coming.hosts["cp1"].later_changes)
    assert VERIFIES in said(whole(*map(serving, ("cp1", "w1", "w2"))).hosts["cp1"].changes)
    for without in (whole(serving("cp1"), serving("w1")), whole(serving("cp1"), serving("w1"), host("w2"))):
        assert (without.hosts["cp1"].all_changes, "with w2 in it" in without.hosts["cp1"].notes[0]) == ((), True)


def test_a_kubelet_gives_up_its_certificate_only_once_no_api_server_verifies():
    off = {"kubelet_rotate_server_certificates": False}
    first = whole(serving("cp1", off, f", {VERIFIES}=/ca.crt"), serving("w1", off))
    assert (said(first.hosts["w1"].changes), first.has_next_step) == ("", True)
    assert "serverTLSBootstrap" in said(first.hosts["w1"].later_changes)
    assert said(first.hosts["cp1"].changes).endswith(f"{VERIFIES}: running /ca.crt, wanted unset")
    _meanwhile, *_files, record = task_of(first.hosts["cp1"], ReconfigureComponents).components[0].writes
    afterwards = having(host("cp1", off), kube_apiserver=record.content)
    assert whole(afterwards, host("w1", off)).hosts["cp1"].all_changes == ()
    assert "serverTLSBootstrap" in said(whole(serving("cp1", off), serving("w1", off)).hosts["w1"].changes)


def files_of(decided):
    return {write.path: write.content for write in task_of(decided, RestartKubelet).writes}


def test_the_kubelets_addresses_are_a_drop_in_of_ours_or_are_edited_in_anothers_unit():
    on = {"kubelet_systemd_hardening": True}
    ours = files_of(plan(host("w1", on), cluster()))[paths.KUBELET_FIREWALL]
    assert ours.endswith("IPAddressAllow=localhost link-local 10.244.0.0/16 10.0.0.1 10.0.0.11 10.0.0.12 127.0.0.1\n")
    with_ours = kubelet(
        unit_files=[UNIT, paths.KUBELET_FIREWALL], files=kubelet().files | {paths.KUBELET_FIREWALL: ours}
    )
    assert reasons(plan(host("w1", on, kubelet=with_ours), cluster())) == []
    assert files_of(plan(host("w1", kubelet=with_ours), cluster()))[paths.KUBELET_FIREWALL] is None

    for entry, changes in (("10.0.0.99", 0), ("any", 1), ("192.0.2.0/24", 1)):
        files = with_ours.files | {paths.KUBELET_FIREWALL: ours.replace("link-local", f"link-local {entry}")}
        wider = dataclasses.replace(with_ours, files=files)
        assert len(reasons(plan(host("w1", on, kubelet=wider), cluster()))) == changes

    unit = "[Service]\r\nIPAddressDeny=any\r\nIPAddressAllow=localhost 10.0.0.0/8\r\n"
    theirs = kubelet(files=kubelet().files | {UNIT: unit})
    assert reasons(plan(host("w1", kubelet=theirs), cluster())) == []
    wider = on | {"kubelet_secure_addresses": "localhost 10.0.0.0/8 192.0.2.1"}
    assert files_of(plan(host("w1", wider, kubelet=theirs), cluster()))[UNIT] == unit.replace("/8", "/8 192.0.2.1")


def test_addresses_that_would_cut_the_kubelet_off_are_refused():
    variables = {"kubelet_systemd_hardening": True, "kubelet_secure_addresses": "localhost 10.0.0.11 192.168.10.110"}
    message = refusal(plan(host("w1", variables), cluster()))
    assert "10.244.0.0/16 (the pods" in message and "10.0.0.1 (the API server on cp1)" in message


def test_the_usual_addresses_are_refused_where_the_kubelet_needs_others():
    on = {"kubelet_systemd_hardening": True}
    elsewhere = dataclasses.replace(host("w1", on), pods=(NodePod("shop/web", address="10.1.2.3"),))
    assert "10.1.2.3 (the pod shop/web" in refusal(plan(elsewhere, cluster()))
    with_provider = kubelet(flags="--image-credential-provider-config=/etc/ecr.yaml")
    assert "credential providers" in refusal(plan(host("w1", on, kubelet=with_provider), cluster()))


def test_protected_kernel_defaults_outlast_a_reboot():
    decided = plan(host("w1", {"kubelet_protect_kernel_defaults": True}))
    assert "vm.overcommit_memory = 1\n" in files_of(decided)[kernel_defaults.FILE]
    assert kernel_defaults.FILE not in files_of(plan(host("w1", {"kubelet_max_pods": 150})))


def test_a_kubelet_setting_whose_variable_cannot_be_templated_stays():
    written = files_of(plan(host("w1", {"tls_min_version": "VersionTLS13", "kube_log_level": 3})))
    record = written.pop(paths.OWNED)
    flags = "--v=3 --config-dir=/etc/kubernetes/kubelet.conf.d"
    one = host("w1", kubelet=kubelet(flags=flags, files=kubelet().files | written), records={paths.OWNED: record})
    unknown = dataclasses.replace(one.wanted, untemplated=frozenset({"tls_min_version", "kube_log_level"}))
    assert (len(reasons(plan(one))), reasons(plan(dataclasses.replace(one, wanted=unknown)))) == (2, [])
