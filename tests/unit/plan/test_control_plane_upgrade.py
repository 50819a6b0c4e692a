"""The comparison of a control plane with what kubeadm will write. A small renderer gives kubeadm's answers."""

import copy
import dataclasses
import json
import textwrap

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.certificates import RenewCertificates
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReconfigureComponents,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.kubeadm_upgrade import (
    KubeadmUpgrade,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet import (
    KubeletConf,
    RepairKubelet,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet_change import RestartKubelet
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.versions import Version
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Trait
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components import kubeadm
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.dry_runs import CommandOutput
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.model import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.plan import Plan
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import plan_json
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.control_plane import manifest_upgrade
from tests.unit.plan.builders import (
    ACCEPTED,
    answered,
    authority,
    cluster,
    control_plane,
    host,
    kubelet,
    leaf,
    plan,
    reasons,
    refusal,
    said,
    task_of,
)

SECTIONS = {
    "kube-apiserver": "apiServer",
    "kube-controller-manager": "controllerManager",
    "kube-scheduler": "scheduler",
}
ETCD = {"1.33.4": "3.5.21-0", "1.33.5": "3.5.21-0", "1.34.3": "3.6.5-0"}
BINDING = """[dryrun] Attached object:
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{name: {}}}

"""


def pod(name, version, config):
    section = config.get("etcd", {}).get("local", {}) if name == "etcd" else config.get(SECTIONS[name], {})
    flags = {"advertise-address": "10.0.0.1", "profiling": "true"} | ({"new": "1"} if version == "1.34.3" else {})
    flags |= dict(kubeadm.extra_args(section))
    tag = section.get("imageTag", ETCD[version]) if name == "etcd" else config.get("kubernetesVersion", f"v{version}")
    container = {
        "name": name,
        "image": f"{config.get('imageRepository', 'registry.k8s.io')}/{name}:{tag}",
        "command": [name, *(f"--{flag}={value}" for flag, value in flags.items())],
        "livenessProbe": {"httpGet": {"port": 6443, "path": "/livez"}, "failureThreshold": 8},
        "resources": {"requests": {"cpu": "250m"}},
    }
    return {"kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container], "hostNetwork": True}}


def programs(order):
    if order.program == "kubelet":
        return ACCEPTED
    if order.program != "kubeadm":
        return said("Error: unknown flag: --gone", status=1) if "--gone=1" in order.commands[0] else said()
    if order.commands[0][0] == "upgrade":
        return said()
    if order.reads_api:
        return said(stdout=BINDING.format("old") + BINDING.format("added") * (order.version == "1.34.3"))
    results = []
    for _init, _phase, phase, *_rest, option in order.commands:
        config = json.loads(order.files[option.partition("=")[2]].split("---")[1])
        names = ["etcd"] if phase == "etcd" else SECTIONS
        results += said(written={name: json.dumps(pod(name, order.version, config)) for name in names})["results"]
    return {"results": results}


def upgrade(edit=None, name="kube-apiserver", config=None, to="1.34.3", answer=programs, staged=False, **variables):
    """`edit` gets the running manifest's spec and container, or is its whole text."""
    pods = {each: pod(each, "1.33.4", {}) for each in (*SECTIONS, "etcd")}
    if callable(edit):
        edit(pods[name]["spec"], pods[name]["spec"]["containers"][0])
    texts = {each: yaml.safe_dump(item) for each, item in pods.items()} | (
        {name: edit} if isinstance(edit, str) else {}
    )
    one = host(
        "cp1", {"kube_version": to, **variables}, control_plane=dataclasses.replace(control_plane(), manifests=texts)
    )
    return answered(one, answer, cluster(config=config or {}), staged)


def written(decided, name="kube-apiserver"):
    assert decided.refusals == ()
    spec = copy.deepcopy(task_of(decided, KubeadmUpgrade).manifests[name]["spec"])
    return spec, spec["containers"][0]


def kept(decided):
    return [note.removeprefix("hand edit kept: ") for note in decided.notes if note.startswith("hand edit")]


def test_a_tidy_control_plane_gets_what_kubeadm_writes_and_the_plan_shows_what_is_new():
    decided = upgrade()
    assert written(decided)[1]["command"] == pod("kube-apiserver", "1.34.3", {})["spec"]["containers"][0]["command"]
    assert "restart: kube-apiserver --new: running unset, wanted 1" in reasons(decided)
    assert kept(decided) == []


@pytest.mark.parametrize(
    ("edit", "note", "holds"),
    [
        (lambda _, c: c["command"].append("--a=1"), "--a is 1", lambda _, c: "--a=1" in c["command"]),
        (lambda _, c: c.update(args=["--a", 1]), "--a is 1", lambda _, c: "--a=1" in c["command"] and "args" not in c),
        (lambda _, c: c["command"].pop(), "--profiling is unset", lambda _, c: "profiling" not in str(c)),
        (
            lambda _, c: c["command"].extend(["--issuer=b", "--issuer=a"]),
            "--issuer is b and a",
            lambda _, c: [word for word in c["command"] if "issuer" in word] == ["--issuer=b", "--issuer=a"],
        ),
        (
            lambda _, c: c.update(livenessProbe={"tcpSocket": {"port": 6443}, "failureThreshold": 8}),
            "livenessProbe.tcpSocket is",
            lambda _, c: c["livenessProbe"] == {"tcpSocket": {"port": 6443}, "failureThreshold": 8},
        ),
        (
            lambda _, c: c["resources"]["requests"].update(cpu="2"),
            "resources.requests.cpu is 2 (kubeadm would write 250m)",
            lambda _, c: c["resources"]["requests"]["cpu"] == "2",
        ),
        (
            lambda s, _: s.update(volumes=[{"name": "scratch", "emptyDir": {}}]),
            "volumes.scratch is",
            lambda s, _: s["volumes"] == [{"name": "scratch", "emptyDir": {}}],
        ),
        (
            lambda s, _: s["containers"].insert(0, {"name": "kms", "image": "kms:1"}),
            "containers.kms is (hidden)",
            lambda s, c: c["name"] == "kube-apiserver" and s["containers"][1] == {"name": "kms", "image": "kms:1"},
        ),
        (
            lambda _, c: c.update(image="mirror:5000/kube-apiserver:v1.33.4"),
            "image from mirror:5000/kube-apiserver",
            lambda _, c: c["image"] == "mirror:5000/kube-apiserver:v1.34.3",
        ),
    ],
)
def test_a_hand_edit_is_listed_and_kept_beside_what_the_release_adds(edit, note, holds):
    decided = upgrade(edit)
    assert kept(decided)[-1].startswith(f"kube-apiserver {note}") or kept(decided)[0].startswith(
        f"kube-apiserver {note}"
    )
    assert holds(*written(decided))
    assert "--new=1" in written(decided)[1]["command"]


def test_credentials_in_a_manifest_stay_out_of_the_plan():
    def edit(_spec, container):
        container["env"] = [{"name": "KEY", "value": "swordfish"}]
        container["command"] += ["--client-secret=swordfish", "--url=https://me:swordfish@idp", "--token-file=/etc/t"]

    decided = upgrade(edit)
    assert "swordfish" not in json.dumps(plan_json.document(Plan(Goal.PLAN, {"cp1": decided}), cluster(), {}))
    assert "kube-apiserver --token-file is /etc/t (kubeadm has none)" in kept(decided)
    assert json.dumps(written(decided)[1]).count("swordfish") == 3


def test_what_only_kubeadm_config_has_comes_and_where_both_speak_what_runs_stays_unless_discarded():
    config = {"apiServer": {"extraArgs": {"event-ttl": "2h", "profiling": "false", "v": "2"}}, "imageRepository": "r"}

    def edit(_spec, container):
        container["command"].append("--v=5")

    decided = upgrade(edit, config=config)
    assert [reason for reason in reasons(decided) if reason.startswith("restart: kube-apiserver ")] == [
        "restart: kube-apiserver image: running registry.k8s.io/kube-apiserver, wanted r/kube-apiserver",
        "restart: kube-apiserver --profiling: running true, wanted false",
        "restart: kube-apiserver --new: running unset, wanted 1",
        "restart: kube-apiserver --event-ttl: running unset, wanted 2h",
    ]
    assert kept(decided) == ["kube-apiserver --v is 5 (kubeadm would write 2)"]
    for pattern in ("kube-apiserver --v", "*"):
        decided = upgrade(edit, config=config, slotwise_discard_edits=[pattern])
        assert ("restart: kube-apiserver --v: running 5, wanted 2" in reasons(decided), kept(decided)) == (True, [])


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda _, c: c["command"].append("--gone=1"), "would not start with the flags that it is to have: Error: unk"),
        (lambda _, c: c.update(image="r/kube-apiserver:v1.33.4-patched"), "add `kube-apiserver image` to slotwise_dis"),
        (lambda _, c: c.update(image=c["image"] + "@sha256:00"), "was put there by hand"),
        (lambda _, c: c.update(command=["sh", "-c", "exec kube-apiserver", "x"]), "more than a program and its flags"),
        ("spec: [", "not as kubeadm writes it"),
    ],
)
def test_an_edit_that_cannot_be_kept_is_refused(edit, words):
    assert words in refusal(upgrade(edit))


def test_a_component_whose_manifest_was_taken_away_is_not_put_back():
    manifests = {name: text for name, text in control_plane().manifests.items() if name != "kube-scheduler"}
    one = host(
        "cp1", {"kube_version": "1.34.3"}, control_plane=dataclasses.replace(control_plane(), manifests=manifests)
    )
    assert "has no kube-scheduler.yaml" in refusal(plan(one))


def test_the_way_out_for_a_pinned_image_works():
    decided = upgrade(
        lambda _, c: c.update(image="r/api:mine@sha256:00"), slotwise_discard_edits="kube-apiserver image"
    )
    assert written(decided)[1]["image"] == "registry.k8s.io/kube-apiserver:v1.34.3"


def test_a_manifest_saved_on_windows_with_comments_gives_the_same_result_and_a_word():
    text = yaml.safe_dump(pod("kube-apiserver", "1.33.4", {}))
    decided = upgrade(f"# edited\n{text}".replace("\n", "\r\n"))
    assert written(decided) == written(upgrade())
    assert any(note.startswith("the comments in the manifest of kube-apiserver go") for note in decided.notes)


def test_etcds_version_is_shown_and_its_member_is_stopped_only_if_something_changes():
    minor, patch = upgrade(), upgrade(to="1.33.5")
    assert "restart: etcd: running 3.5.21, wanted 3.6.5" in reasons(minor)
    assert any("want 3.5.32 or later" in note for note in minor.notes)
    assert (task_of(minor, KubeadmUpgrade).quorum.stops_etcd, "etcd" in minor.restarts) == (True, True)
    assert "etcd stays at 3.5.21" in patch.notes
    assert (task_of(patch, KubeadmUpgrade).quorum.stops_etcd, "etcd" in task_of(patch, KubeadmUpgrade).manifests) == (
        False,
        False,
    )

    def tagged(tag):
        return upgrade(lambda _, c: c.update(image=f"registry.k8s.io/etcd:{tag}"), "etcd")

    assert "etcd" not in task_of(tagged("3.6.9-0"), KubeadmUpgrade).manifests
    assert "skips a minor release" in refusal(tagged("3.4.13-0"))


def test_a_joined_members_first_start_flags_are_no_edits():
    decided = upgrade(lambda _, c: c["command"].append("--initial-cluster-state=existing"), "etcd")
    assert (kept(decided), "--initial-cluster-state=existing" in written(decided, "etcd")[1]["command"]) == ([], True)


def test_only_the_rbac_objects_that_the_release_adds_are_created():
    decided = upgrade()
    assert list(task_of(decided, KubeadmUpgrade).create) == [
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/added"
    ]
    assert [change.kind for change in decided.cluster_changes] == ["kubeadm_config", "rbac"]
    assert task_of(upgrade(to="1.33.5"), KubeadmUpgrade).create == {}


def test_rbac_objects_are_read_as_kubeadm_1_31_indents_them():
    heading, _newline, body = BINDING.format("old").partition("\n")
    stdout = f"{heading}\n{textwrap.indent(body, chr(9))}[bootstrap-token] Configured RBAC rules\n"
    found = manifest_upgrade.rbac_objects(CommandOutput(0, stdout, "", {}))
    assert list(found) == ["/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/old"]


def test_no_rbac_object_counts_as_new_if_the_running_release_lists_none():
    decided = upgrade(answer=lambda order: said() if order.reads_api and order.version == "1.33.4" else programs(order))
    assert task_of(decided, KubeadmUpgrade).create == {}
    assert "the dry run of kubeadm 1.33.4 is of no use: it lists none" in " ".join(decided.notes)


@pytest.mark.parametrize("version", ["1.33.4", "1.34.3"])
def test_a_dry_run_that_writes_no_manifest_is_refused_by_name(version):
    def answer(order):
        if order.version == version and "configured" in order.files:
            return {"results": said()["results"] * len(order.commands)}
        return programs(order)

    assert f"The dry run of kubeadm {version} wrote no manifest of etcd, kube-apiserver" in refusal(
        upgrade(answer=answer)
    )


def test_what_cannot_be_fetched_is_named_and_once_staged_is_required():
    def without(version):
        return lambda order: {"unavailable": "no route"} if order.version == version else programs(order)

    early = upgrade(answer=without("1.34.3"))
    assert (Trait.AWAITS_STAGING in early.shared, early.refusals, task_of(early, KubeadmUpgrade).manifests) == (
        True,
        (),
        {},
    )
    assert any(note.startswith("not compared yet: the manifests that kubeadm 1.34.3 writes") for note in early.notes)
    assert "cannot be checked for" in refusal(upgrade(answer=without("1.34.3"), staged=True))
    late = upgrade(answer=without("1.33.4"), staged=True)
    assert any(note.startswith("kubeadm 1.33.4 cannot be had") for note in late.notes)
    assert written(late)[1]["image"].endswith("v1.34.3")


def test_a_version_change_renews_the_certificates_but_not_those_that_it_would_make_worse():
    certificates = {"apiserver": leaf("a", 300), "admin_conf": leaf("a", 3650), "scheduler_conf": leaf("a", ca="other")}
    plane = dataclasses.replace(
        control_plane(**certificates), authorities={"ca": authority("kubernetes").certificate_pem}
    )
    decided = plan(host("cp1", {"kube_version": "1.33.5"}, control_plane=plane))
    assert (task_of(decided, RenewCertificates).certificates, task_of(decided, ReconfigureComponents)) == (
        ["apiserver"],
        None,
    )
    assert [note for note in decided.notes if note.startswith("not renewed")] == [
        "not renewed with the version: admin.conf (a new one would expire sooner)",
        "not renewed with the version: scheduler.conf (another CA is the signer)",
    ]


def test_the_first_of_two_control_planes_resumes_with_only_its_kubelet_left():
    state = cluster("1.34.3", ("cp1", "cp2"), api_servers={"cp1": Version(1, 34, 3), "cp2": Version(1, 34, 0)})
    half = host("cp1", {"kube_version": "1.34.3"}, control_plane=control_plane("1.34.3"), kubelet=kubelet("1.34.0"))
    decided = plan(half, state)
    assert reasons(decided) == ["restart: kubelet: running 1.34.0, wanted 1.34.3"]
    assert (decided.restarts, decided.notes) == ({"kubelet"}, ())


@pytest.mark.parametrize(("running", "target"), [("1.33.4", "1.34.0"), ("1.34.3", "1.35.0"), ("1.35.1", "1.36.0")])
def test_every_minor_release_ends_etcd_first_behind_a_check_of_the_quorum(running, target):
    plane = dataclasses.replace(control_plane(running), manifests=control_plane(running).manifests | {"etcd": ""})
    state = cluster(running, ("cp1", "cp2"), api_addresses={"cp1": "10.0.0.1:6443", "cp2": "10.0.0.2:6443"})
    decided = plan(host("cp1", {"kube_version": target}, control_plane=plane, kubelet=kubelet(running)), state)
    apply = task_of(decided, RestartKubelet)
    assert (list(apply.stop_first), apply.quorum.stops_etcd) == (["kube-apiserver", "etcd"], True)
    assert apply.quorum.other_servers == ["10.0.0.2:6443"]
    assert any(note.startswith("API outage: etcd has two members") for note in decided.notes)


def test_kubeadms_step_knows_where_the_api_server_that_it_replaces_listens():
    one = host("cp1", {"kube_version": "1.34.3"})
    assert (
        task_of(plan(one), KubeadmUpgrade).api_server_url
        == kubeadm.health_urls(one.seen.control_plane)["kube-apiserver"]
    )


def test_a_worker_with_a_member_of_etcd_reboots_only_with_a_quorum():
    state = cluster(config={"etcd": {"external": {"endpoints": ["https://a", "https://b", "https://c"]}}})
    reboot = {"slotwise_force_level": "reboot"}
    assert task_of(plan(host("w1", reboot, also_in=["etcd"]), state), RestartKubelet).quorum.stops_etcd
    assert task_of(plan(host("w1", reboot), state), RestartKubelet).quorum is None


def test_the_kubelet_is_pointed_at_its_own_api_server_by_us_so_that_kubeadm_restarts_nothing():
    behind = KubeletConf("https://api:6443", authority().certificate_pem, None)
    decided = plan(host("cp1", {"kube_version": "1.34.0"}, kubelet_conf=behind))
    assert task_of(decided, RepairKubelet).server == "https://10.0.0.1:6443"


def test_advice_names_no_release_that_would_be_refused():
    state = cluster(nodes=[Node("w2", version=Version(1, 30, 0))])
    assert "installs nothing before 1.32.0" in refusal(plan(host("cp1", {"kube_version": "1.34.0"}), state))
    assert "upgrade will refuse kube_version 1.33.1" in plan(host("new", {"kube_version": "1.33.1"})).notes[0]
