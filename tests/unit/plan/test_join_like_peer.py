"""A new host gets what is the cluster's, and nothing that is its peer's."""

import base64
import dataclasses
import re
import tomllib

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.facts import System
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.join import (
    FindFiles,
    FindPackageVersion,
    JoinNode,
    PrepareHost,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.removal import ResetNode
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.containerd.containerd import (
    ContainerdFiles,
    ReadContainerdFiles,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import envfile
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.network import Link
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.containerd import containerd_config
from tests.unit.plan.builders import UNIT, asked, cluster, control_plane, host, kubelet, plan, refusal, task_of
from tests.unit.plan.control_plane_joins import joining, rendered

ENV, DROP_IN = "/etc/default/kubelet", "/etc/systemd/system/kubelet.service.d/20-own.conf"
PROXY = "/etc/systemd/system/containerd.service.d/proxy.conf"
CRI, RUNTIME = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
VERSION_3 = f"""version = 3
root = "/data/containerd"
[metrics]
  address = "10.0.0.11:1338"
[plugins."io.containerd.cri.v1.images"]
  snapshotter = "native"
  use_local_image_pull = true
  pinned_images.sandbox = "r/pause:3.10"
  registry.configs."r".auth.password = "w1"
[plugins."{RUNTIME}"]
  enable_cdi = false
  cni.bin_dirs = ["/srv/cni"]
[plugins."{RUNTIME}".containerd.runtimes]
  runc.runtime_type = "io.containerd.runc.v2"
  runc.options = {{SystemdCgroup = true, BinaryName = "/usr/local/bin/runc"}}
  nvidia.runtime_type = "io.containerd.runc.v2"
  nvidia.options.BinaryName = "/usr/bin/nvidia-container-runtime"
"""


def system(*addresses, **changes):
    links = [
        Link(each, each.rpartition(".")[0] + ".0/24", f"eth{at}") for at, each in enumerate(addresses) if "." in each
    ]
    return dataclasses.replace(System(list(addresses), False, "apt", [], ["/usr/local/bin"], links), **changes)


def worker(files=(), **how):
    theirs = kubelet(**how)
    units = [UNIT, *(path for path in dict(files) if "/systemd/" in path)]
    theirs = dataclasses.replace(theirs, files=theirs.files | dict(files), unit_files=units)
    return host("w1", kubelet=theirs, system=system("10.0.0.11", "192.168.5.11"))


def joined(peer, variables=None, answer=None, state=None, **facts):
    newcomer = host("new", variables, **{"system": system("10.0.0.21", "192.168.5.21"), **facts})
    return asked(newcomer, answer, state, [host("cp1"), peer])


def extra_args(decided):
    return {
        arg["name"]: arg["value"] for arg in task_of(decided, JoinNode).config["nodeRegistration"]["kubeletExtraArgs"]
    }


@pytest.mark.parametrize("between", ["=", " ", "  \\\n "])
@pytest.mark.parametrize("quote", ['"', "'", ""])
def test_the_peers_own_flags_are_replaced_however_they_are_typed(between, quote):
    if quote == "'" and "\\" in between:
        between = "\t"
    flags = {"node-ip": "10.0.0.11", "hostname_override": "w1", "provider-id": "x", "address": "192.168.5.11", "v": "2"}
    typed = " ".join(f"--{name}{between}{value}" for name, value in flags.items())
    unit = f'[Service]\nEnvironment=A=b "B={typed}"\nExecStart=\nExecStart=/usr/local/bin/kubelet {typed} $MORE\n'
    decided = joined(worker({ENV: f"# ours\nKUBELET_EXTRA_ARGS={quote}{typed}{quote}\n", DROP_IN: unit}))
    files, own = (
        task_of(decided, JoinNode).files,
        "--node-ip=10.0.0.21 --hostname_override=new --address=192.168.5.21 --v",
    )
    service = envfile.service([files[DROP_IN]])
    assert envfile.parse(files[ENV])["KUBELET_EXTRA_ARGS"].startswith(own) and files[ENV].startswith("# ours\n")
    assert envfile.variables(service["Environment"][0], [])["B"].startswith(own)
    assert service["ExecStart"][0].startswith(f"/usr/local/bin/kubelet {own}") and files[DROP_IN].endswith(" $MORE\n")
    assert f"--provider-id in {ENV} is w1's own, and is left out" in decided.notes


def test_a_drop_in_of_settings_loses_what_is_the_peers_own():
    path = "/etc/k/10.conf"
    peer = worker({path: "providerID: i-1\naddress: 10.0.0.11\nmaxPods: 7\n"}, flags="--config-dir=/etc/k")
    settings = yaml.safe_load(task_of(joined(peer), JoinNode).files[path])
    assert (settings.get("providerID"), settings["address"], settings["maxPods"]) == (None, "10.0.0.21", 7)


@pytest.mark.parametrize(
    ("theirs", "variables", "mine"),
    [
        ("10.0.0.11,fd00::11", {}, "10.0.0.21,fd00::21"),
        ("fd00::11,10.0.0.11", {"ip": "10.0.0.21", "ip6": "FD01:0::21"}, "fd01::21,10.0.0.21"),
        ("10.0.0.11", {"ip6": "fd00::21"}, "10.0.0.21"),
        ("::", {}, "::"),
    ],
)
def test_a_node_gets_an_address_of_each_of_its_peers_families_in_their_order(theirs, variables, mine):
    decided = joined(worker(flags=f"--node-ip {theirs}"), variables, system=system("10.0.0.21", "fd01::21", "fd00::21"))
    assert extra_args(decided)["node-ip"] == mine


def test_an_address_that_the_host_cannot_match_is_refused():
    assert "has no IPv6 address" in refusal(joined(worker(flags="--node-ip=10.0.0.11,fd00::11")))
    assert "ip6 is fd00::9, but the host has only" in refusal(joined(worker(), {"ip6": "fd00::9"}))
    assert "none on that network" in refusal(joined(worker(flags="--address=192.168.5.11"), system=system("10.0.0.21")))


@pytest.mark.parametrize(
    ("theirs", "mine", "others_follow"),
    [
        ("10.0.0.1,10.0.0.11,10.0.0.12,.svc", "10.0.0.1,10.0.0.11,10.0.0.12,.svc,10.0.0.21", True),
        ("w1,10.0.0.11,w2,10.0.0.12", "w1,10.0.0.11,w2,10.0.0.12,new,10.0.0.21", True),
        ("10.0.0.11,10.0.0.12,10.0.0.0/24", "10.0.0.11,10.0.0.12,10.0.0.0/24", False),
        ("localhost,10.0.0.1,10.0.0.11", "localhost,10.0.0.1,10.0.0.21", False),
        ("10.0.0.1,10.0.0.110,w10", "10.0.0.1,10.0.0.110,w10", False),
    ],
)
def test_a_list_of_the_clusters_addresses_gains_the_new_one_and_the_peers_own_is_replaced(theirs, mine, others_follow):
    def unit(listed):
        return f"[Service]\nEnvironment=NO_PROXY={listed}\nIPAddressAllow={listed.replace(',', ' ')}\n"

    decided = joined(worker({DROP_IN: unit(theirs)}))
    assert task_of(decided, JoinNode).files[DROP_IN] == unit(mine)
    assert any("existing nodes follow at their next upgrade" in note for note in decided.notes) == others_follow


def test_a_service_on_the_peer_is_still_the_peers_and_its_password_is_not_shown():
    text = "HTTPS_PROXY=http://me:secret@10.0.0.11:3128\n"
    decided = joined(worker({ENV: text}))
    assert task_of(decided, JoinNode).files[ENV] == text
    assert decided.notes == (f"HTTPS_PROXY in {ENV} leads to w1, and is copied as it is",)


def test_an_api_server_whose_proxy_would_be_in_the_way_is_named():
    def notes(exempt):
        env = f"env: [{{name: https_proxy, value: p}}, {{name: NO_PROXY, value: '{exempt}'}}], image:"
        plane = control_plane()
        plane.manifests["kube-apiserver"] = plane.manifests["kube-apiserver"].replace("image:", env)
        return plan(host("new"), references=[host("cp1", control_plane=plane)]).notes

    assert "add 10.0.0.21 to its NO_PROXY" in notes("10.0.0.1,10.0.0.11")[0]
    assert "until the next upgrade adds 10.0.0.21" in notes("10.0.0.1,10.0.0.11,10.0.0.12")[0]
    assert notes("10.0.0.0/8") == ()


def test_a_file_or_program_that_the_kubelet_needs_and_the_host_lacks_is_refused():
    peer = worker({DROP_IN: "[Service]\nExecStartPre=/opt/pre\nExecStartPre=-/opt/may\n"}, flags="--tls-cert-file /c")
    assert f"needs /opt/pre ({DROP_IN}), /c (tlsCertFile)" in refusal(joined(peer, answer=lambda _question: {}))
    assert joined(peer, answer=lambda question: dict.fromkeys(question.task.names)).refusals == ()


def test_what_the_cluster_sets_for_another_host_is_overridden():
    shared = {"cgroupDriver": "systemd", "resolvConf": paths.RESOLVED_CONF, "address": "10.0.0.1"}
    flags = extra_args(joined(worker(), state=cluster(kubelet_config=shared)))
    assert flags == {"resolv-conf": "/etc/resolv.conf", "address": "10.0.0.21"}
    with_resolved = system("10.0.0.21", resolved=True)
    assert "resolv-conf" not in extra_args(joined(worker(), state=cluster(kubelet_config=shared), system=with_resolved))


@pytest.mark.parametrize(
    ("theirs", "facts", "service", "socket"),
    [
        ("unix:///var/run/crio/crio.sock", {"other_runtime": "crio"}, "crio", "/var/run/crio/crio.sock"),
        ("", {"other_runtime": "crio"}, "containerd", "/run/containerd/containerd.sock"),
        ("", {"other_runtime": "crio", "containerd": None}, "crio", "/run/crio/crio.sock"),
    ],
)
def test_kubeadm_is_told_the_runtime(theirs, facts, service, socket):
    peer = worker(flags=f"--container-runtime-endpoint={theirs}" if theirs else "")
    task = task_of(joined(peer, **facts), JoinNode)
    assert (task.runtime, task.config["nodeRegistration"]["criSocket"]) == (service, f"unix://{socket}")
    assert task_of(plan(peer, goal=Goal.REMOVE), ResetNode).socket == (
        theirs or "unix:///run/containerd/containerd.sock"
    )


def test_a_bare_host_is_refused_by_a_peer_with_another_runtime():
    peer = worker(flags="--container-runtime-endpoint=unix:///run/crio/crio.sock")
    assert "installs only containerd" in refusal(joined(peer, containerd=None))


def bare(config, release=None, has=(), files=(), **facts):
    texts = {paths.CONTAINERD_CONFIG: config, **dict(files)}
    packed = {path: f"600:{base64.b64encode(text.encode()).decode()}" for path, text in texts.items() if text}

    def answer(question):
        assert question.host == ("w1" if isinstance(question.task, ReadContainerdFiles) else "new")
        if isinstance(question.task, FindFiles):
            return dict.fromkeys(set(has) & set(question.task.names))
        if isinstance(question.task, FindPackageVersion):
            return {"version": release}
        return {"files": ContainerdFiles(packed, [paths.CONTAINERD_CONFIG], [PROXY], [], [])}

    return joined(worker(), answer=answer, containerd=None, **facts)


def written(decided, path=paths.CONTAINERD_CONFIG):
    return base64.b64decode(task_of(decided, PrepareHost).copies[path].partition(":")[2]).decode()


@pytest.mark.parametrize(("manager", "conntrack"), [("apt", "conntrack"), ("dnf", "conntrack-tools")])
def test_a_bare_host_gets_containerd_with_the_clusters_driver(manager, conntrack):
    decided = bare("", system=system("10.0.0.21", package_manager=manager, missing=["conntrack"]))
    assert decided.packages == (conntrack, "containerd")
    runc = tomllib.loads(written(decided))["plugins"][CRI]["containerd"]["runtimes"]["runc"]
    assert runc == {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": True}}


def test_a_configuration_that_needs_no_change_is_copied_as_it_is():
    config = (
        f'version = 3 # caf\xe9\r\n[plugins."{RUNTIME}".containerd.runtimes.runc.options]\r\nSystemdCgroup=true\r\n'
    )
    assert written(bare(config, "2.1.9+ds1-1")) == config


def test_escaped_letters_survive_a_configuration_that_is_rewritten():
    decided = bare('version = 2\nroot = "/data/caf\\u00e9\\u20ac"\n')
    assert tomllib.loads(written(decided))["root"] == "/data/caf\xe9\u20ac"


def test_containerd_2_gets_version_3_with_its_own_address_and_runc():
    proxy = '[Service]\nEnvironment="NO_PROXY=10.0.0.11,10.0.0.12"\n'
    decided = bare(VERSION_3, "2.0.4", files={PROXY: proxy})
    wanted = tomllib.loads(
        VERSION_3.replace("10.0.0.11", "10.0.0.21").replace(', BinaryName = "/usr/local/bin/runc"', "")
    )
    assert tomllib.loads(written(decided)) == wanted
    assert "NO_PROXY=10.0.0.11,10.0.0.12,10.0.0.21" in written(decided, PROXY)
    assert task_of(decided, JoinNode).cni_dir == "/srv/cni"
    assert (
        "pods of the runtime nvidia cannot run on it until /usr/bin/nvidia-container-runtime is installed"
        in decided.notes
    )


@pytest.mark.parametrize("release", ["1.7.24~ds1-6", None])
def test_an_older_containerd_gets_version_2_and_the_plan_names_what_is_lost(release):
    decided = bare(VERSION_3, release)
    config = tomllib.loads(written(decided))
    cri = config["plugins"].pop(CRI)
    assert config == {"version": 2, "root": "/data/containerd", "metrics": {"address": "10.0.0.21:1338"}, "plugins": {}}
    assert (cri["sandbox_image"], cri["cni"], cri["enable_cdi"]) == ("r/pause:3.10", {"bin_dir": "/srv/cni"}, False)
    assert (cri["containerd"]["snapshotter"], list(cri["containerd"]["runtimes"])) == ("native", ["runc", "nvidia"])
    assert cri["registry"]["configs"]["r"]["auth"] == {"password": "w1"} and cri["enable_unprivileged_ports"]
    assert any(
        note.endswith('for plugins."io.containerd.cri.v1.images".use_local_image_pull') for note in decided.notes
    )


def test_version_4_is_copied_only_for_a_containerd_that_reads_it():
    config = VERSION_3.replace("= 3", "= 4").replace("[metrics]", '[plugins."io.containerd.server.v1.metrics"]')
    assert tomllib.loads(written(bare(config, "2.3.0")))["version"] == 4
    assert tomllib.loads(written(bare(config, "2.2.1"))) == tomllib.loads(written(bare(VERSION_3, "2.2.1")))


def test_an_older_containerd_is_told_of_runc_which_the_peers_knows_by_itself():
    config = containerd_config.load(re.sub(r"(?m)^  runc\..*\n", "", VERSION_3), "")
    older, _lost = containerd_config.downgraded(config, 2, is_main=True)
    assert older["plugins", CRI, "containerd", "runtimes", "runc", "runtime_type"] == "io.containerd.runc.v2"


def test_a_default_runtime_that_the_host_lacks_and_a_file_that_is_not_toml_are_refused():
    config = VERSION_3.replace("  enable_cdi", '  containerd.default_runtime_name = "nvidia"\n  enable_cdi')
    assert "needs /usr/bin/nvidia-container-runtime for its default runtime" in refusal(bare(config, "2.1.0"))
    assert bare(config, "2.1.0", has=["/usr/bin/nvidia-container-runtime"]).refusals == ()
    assert refusal(bare('password = "secret')).startswith(f"{paths.CONTAINERD_CONFIG} on w1 is not TOML")


VIP = """kind: Pod
metadata: {name: kube-vip}
spec:
  hostNetwork: true
  containers:
  - image: ghcr.io/kube-vip/kube-vip:v1
    args: [manager, --interface, eth0]
    env:
    - {name: vip_nodename, value: cp1}
    - {name: vip_interface, value: eth0}
    - {name: address, value: 10.0.0.100}
    - {name: bgp_routerid, value: 10.0.0.1}
  volumes: [{name: kubeconfig, hostPath: {path: /etc/kubernetes/super-admin.conf}}]
"""
MANIFEST = f"{paths.MANIFESTS}/kube-vip.yml"


def holder(name="cp1", **pods):
    pods = {MANIFEST: VIP} | {f"{paths.MANIFESTS}/{pod}.yaml": text for pod, text in pods.items()}
    links = [Link(address, "10.0.0.0/24", "eth0") for address in ("10.0.0.1", "10.0.0.100")]
    plane = dataclasses.replace(control_plane(), manifests=rendered("10.0.0.1"))
    own = system("10.0.0.1", "10.0.0.100", links=links)
    return host(name, kubelet=kubelet(static_pods=pods), control_plane=plane, system=own)


def test_a_new_control_plane_gets_the_pod_that_holds_the_address_and_no_other():
    peer = holder(backup="kind: Pod\nmetadata: {name: backup}\nspec: {}")
    links = [Link("10.0.0.21", "10.0.0.0/24", "ens3")]
    decided = joining([peer], system=system("10.0.0.21", links=links))
    own = VIP.replace("eth0", "ens3").replace("cp1", "new").replace("10.0.0.1}", "10.0.0.21}").replace("super-", "")
    ((path, text),) = task_of(decided, JoinNode).late_files.items()
    assert (path, yaml.safe_load(text)) == (MANIFEST, yaml.safe_load(own))
    assert any("backup.yaml of cp1 is not copied" in note for note in decided.notes)


def test_the_last_control_plane_that_holds_the_address_stays():
    state = cluster(names=("cp1", "cp2"), endpoint="https://10.0.0.100:6443")
    assert "would lose https://10.0.0.100:6443" in refusal(plan(holder(), state, Goal.REMOVE, [host("cp2")]))
    assert plan(holder(), state, Goal.REMOVE, [holder("cp2")]).refusals == ()
