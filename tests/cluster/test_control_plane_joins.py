"""A third control plane joins two with hand edits, fails, is reinstalled and leaves. The tests run in order."""

import base64
import json

import pytest

from tests.cluster.outside import assert_converged, edit_manifests, failed, own_lab, refused, running_flags
from tools.lab import disasters, wait_for
from tools.lab.operations import PKI, remove
from tools.lab.snapshot import is_ready

pytestmark = pytest.mark.long
PEERS = ["cp1", "cp2"]
DISPLACED = "/var/lib/slotwise/displaced"
KEYS = "/etc/kubernetes/keys/encryption.json"
WEBHOOK = "/etc/kubernetes/keys/audit-webhook.yaml"
FLAGS = {
    f"--encryption-provider-config={KEYS}",
    f"--audit-webhook-config-file={WEBHOOK}",
    "--oidc-issuer-url=https://127.0.0.1:1",
    "--oidc-client-id=lab",
    f"--oidc-ca-file={PKI}/oidc.crt",
}
QUOTA = "--quota-backend-bytes=4000000000"
DISCARD = {"slotwise_discard_edits": ["kube-scheduler --v"]}
AUDIT_SINK = """\
apiVersion: v1
kind: Config
clusters: [{name: sink, cluster: {server: "http://127.0.0.1:1"}}]
contexts: [{name: sink, context: {cluster: sink}}]
current-context: sink
"""


@pytest.fixture(scope="module")
def lab():
    for running in own_lab(control_planes=2, workers=0, spares=1):
        edit_by_hand(running)
        running.inventory.add("new1", "kube_control_plane")
        yield running


def ask_etcd(lab, path, **request):
    files = f"--cacert {PKI}/etcd/ca.crt --cert {PKI}/etcd/peer.crt --key {PKI}/etcd/peer.key"
    url = f"https://127.0.0.1:2379/v3/cluster/member/{path}"
    return json.loads(lab.ssh("cp1", f"curl -sf {files} -d @- {url}", stdin=json.dumps(request)))


def members(lab):
    """The IDs, by name. One that never started is listed by its URL."""
    return {member.get("name") or member["peerURLs"][0]: member["ID"] for member in ask_etcd(lab, "list")["members"]}


def encryption(secret):
    key = {"name": "one", "secret": base64.b64encode(secret * 32).decode()}
    rule = {"resources": ["secrets"], "providers": [{"secretbox": {"keys": [key]}}, {"identity": {}}]}
    return json.dumps(
        {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [rule]}
    )


def edit_api_server(spec, main):
    main["command"] += sorted(FLAGS)
    main["volumeMounts"].append({"name": "keys", "mountPath": "/etc/kubernetes/keys", "readOnly": True})
    spec["volumes"].append({"name": "keys", "hostPath": {"path": "/etc/kubernetes/keys", "type": "Directory"}})


def edit_by_hand(lab):
    edits = {("cp1", "kube-scheduler"): lambda _spec, main: main["command"].append("--v=3")}
    for host in PEERS:
        lab.put(host, KEYS, encryption(b"a"))
        lab.put(host, WEBHOOK, AUDIT_SINK)
        lab.ssh(host, f"chmod 600 {KEYS} && cp {PKI}/ca.crt {PKI}/oidc.crt")
        edits[host, "kube-apiserver"] = edit_api_server
        edits[host, "etcd"] = lambda _spec, main: main["command"].append(QUOTA)
    edit_manifests(lab, edits)
    lab.settle()
    lab.kubectl("create", "secret", "generic", "sealed", "--from-literal=a=b")


def assert_equal_of_its_peers(lab):
    assert running_flags(lab, "new1", "kube-apiserver") >= FLAGS
    assert QUOTA in running_flags(lab, "new1", "etcd")
    assert "--v=3" not in running_flags(lab, "new1", "kube-scheduler")
    own_server = f"--kubeconfig=/etc/kubernetes/admin.conf --server=https://{lab.address('new1')}:6443"
    assert lab.ssh("new1", f"kubectl {own_server} get secret sealed -o jsonpath={{.data.a}} | base64 -d") == "b"
    assert lab.ssh("new1", f"stat -c %a {KEYS}").strip() == "600"
    assert sorted(members(lab)) == [*PEERS, "new1"]


def test_files_in_etcds_directory_are_refused_each_time_and_stay(lab):
    lab.put("new1", "/var/lib/etcd/member/snap/db", "precious")
    for _run in range(2):
        output = refused(lab, "scale", "--limit=new1", **DISCARD)
        assert "/var/lib/etcd, which holds member. That is not ours" in output
    assert lab.ssh("new1", "cat /var/lib/etcd/member/snap/db") == "precious"
    lab.ssh("new1", "rm -r /var/lib/etcd/member")


def test_peers_that_disagree_on_a_flag_or_on_the_encryption_keys_are_refused(lab):
    assert "kube-scheduler --v is 3 on cp1, and unset on cp2" in refused(lab, "scale", "--limit=new1")

    lab.put("cp2", KEYS, encryption(b"b"))
    output = refused(lab, "scale", "--limit=new1", **DISCARD)
    lab.put("cp2", KEYS, encryption(b"a"))
    assert f"encryption keys in {KEYS}, and it differs between cp1 and cp2" in output


def test_a_learner_that_never_started_is_removed_and_a_failed_join_leaves_none(lab):
    wait_for("a learner", lambda: ask_etcd(lab, "add", peerURLs=["https://10.77.0.199:2380"], isLearner=True))
    lab.put("new1", "/var/lib/etcd/lost+found/1", "found\n")
    lab.put("new1", f"{PKI}/own.key", "mine")
    lab.put("new1", f"{PKI}/oidc.crt", "another")
    rules = "".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; tcp dport 2380 reject; }}; "
        for hook in ("input", "output")
    )
    lab.ssh("new1", "nft -f -", stdin=f"table ip own {{ {rules}}}")
    output, _effects = failed(lab, "scale", "--limit=new1", **DISCARD)
    assert "at https://10.77.0.199:2380 never started and is in its way" in output
    assert f"set aside in {DISPLACED}, as they are in the way and not ours: {PKI}/oidc.crt" in output
    assert f"Its etcd member at {lab.address('new1')} did not start or catch up" in output
    assert sorted(members(lab)) == PEERS


def test_the_next_run_undoes_only_that_join_and_the_host_is_its_peers_equal(lab):
    lab.ssh("new1", "nft delete table ip own")
    lab.playbook("scale", "--limit=new1", vars=DISCARD)
    assert_equal_of_its_peers(lab)
    others = f"{PKI}/own.key {DISPLACED}/*{PKI}/oidc.crt /var/lib/etcd/lost+found/1"
    assert lab.ssh("new1", f"cat {others}") == "mineanotherfound\n"
    assert_converged(lab)


def test_a_reinstalled_host_replaces_its_stale_member(lab):
    stale = members(lab)["new1"]
    disasters.reimage(lab, "new1")
    wait_for("the Node to be NotReady", lambda: not is_ready(lab.nodes()["new1"]))
    output = lab.playbook("scale", "--limit=new1", vars=DISCARD).output
    assert f"its earlier etcd member at https://{lab.address('new1')}:2380 is removed first" in output
    assert_equal_of_its_peers(lab)
    assert members(lab)["new1"] != stale


def test_a_removal_that_would_cost_the_quorum_is_refused(lab):
    lab.ssh("cp2", "systemctl stop kubelet && kill -STOP $(pidof etcd)")
    try:
        wait_for("etcd to have a leader", lab.nodes)
        with lab.without_api():
            run = lab.playbook("remove_node", vars={"node": "new1", "skip_confirmation": True}, check=False)
    finally:
        lab.ssh("cp2", "kill -CONT $(pidof etcd); systemctl start kubelet")
    assert run.returncode != 0 and "Not healthy: cp2" in run.output, run.output
    # They may have lost their leases while their etcd was frozen, and then the kubelet starts them again.
    running = "pidof kube-scheduler && pidof kube-controller-manager && echo both; true"
    wait_for("cp2's components", lambda: "both" in lab.ssh("cp2", running), 300, interval=2)
    lab.settle()
    assert (sorted(members(lab)), lab.cordoned()) == ([*PEERS, "new1"], set())


def test_a_removal_deletes_what_the_join_wrote_and_sets_the_rest_aside(lab):
    own = [f"{PKI}/own.key", "/var/lib/kubelet/seccomp/profile.json", "/etc/kubernetes/manifests/.notes"]
    for path in [*own, "/var/lib/etcd/snapshot.db"]:
        lab.put("new1", path, "mine\n")
    remove(lab, "new1")
    assert sorted(members(lab)) == PEERS
    kept = lab.ssh("new1", f"cd {DISPLACED}/* && find . -type f").split()
    assert sorted(kept) == sorted(f".{path}" for path in own)
    assert lab.ssh("new1", f"ls -A /var/lib/etcd; find {PKI} -type f").split() == ["snapshot.db"]
