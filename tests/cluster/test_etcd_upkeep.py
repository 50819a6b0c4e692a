"""etcd's health in plans and in the status, a defragmentation, and an etcd that is really full. They share a lab."""

import json
import re

import pytest

from tests import manual
from tests.cluster import bad_day
from tests.cluster.outside import (
    assert_converged,
    node_code,
    own_lab,
    refused,
    status,
    watching,
    whole_plan,
)
from tools.lab import disasters, wait_for
from tools.lab.probe import Probe
from tools.lab.shell import LabError

pytestmark = pytest.mark.long
QUOTA = 48 << 20
ETCD = "from _node.system import etcd, etcd_gateway\ngateway = etcd_gateway.Gateway.of_host()\n"
COMPACT = """revision = gateway.status(gateway.endpoints[0])['header']['revision']
gateway.ask('/v3/kv/compaction', {'revision': revision, 'physical': True})"""


@pytest.fixture(scope="module", params=["binaries", "kubespray"])
def lab(request):
    for cluster in own_lab(flavour=request.param, control_planes=3, workers=1, spares=1):
        for host in bad_day.planes(cluster):
            bad_day.limit_the_quota(cluster, host, QUOTA)
        yield cluster


def members(lab):
    """By host, what its member says of itself."""
    script = f"""{ETCD}import json
print(json.dumps({{member.url: gateway.status(member.url) for member in etcd.listed(gateway)}}))"""
    by_url = json.loads(node_code(lab, "cp1", script))
    return {host: by_url[f"https://{lab.address(host)}:2379"] for host in bad_day.planes(lab)}


def leader(lab):
    return next(host for host, said in members(lab).items() if said["leader"] == said["header"]["member_id"])


def store(lab, name, number):
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"ballast": "yes"}}}
    body["data"] = {"a": f"{number:09}" * 100_000}
    lab.kubectl("apply", "--server-side", "--validate=false", "-f-", stdin=json.dumps(body))


def leading_pid(lab, component):
    lease = lab.get(f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{component}")
    host = lease["spec"]["holderIdentity"].partition("_")[0]
    return lab.ssh(host, f"pidof {component}", check=False).strip()


def fill(lab, *, with_history):
    """Writes until etcd refuses.

    The leading scheduler and controller manager then cannot renew their Leases, and exit. This waits until they have
    started again, or the next run would be blamed for it.
    """
    leading = {component: leading_pid(lab, component) for component in ("kube-scheduler", "kube-controller-manager")}
    with pytest.raises(LabError, match="database space exceeded"):
        for number in range(200):
            store(lab, "ballast" if with_history else f"ballast-{number}", number)

    def have_started_again():
        return all(leading_pid(lab, component) not in ("", process) for component, process in leading.items())

    wait_for("the components that lose their Leases", have_started_again, 180, interval=2)


def throw_ballast_out(lab):
    lab.kubectl("delete", "configmaps", "--selector=ballast", "--wait=false")


def defragmentations(lab):
    """By host, when each began and ended, from etcd's own log."""
    log = "journalctl -u etcd -o cat" if lab.shape.flavour == "kubespray" else "cat /var/log/pods/*_etcd-*/etcd/*.log"
    moments = r'"ts":"([^"]+)".*"msg":"(?:defragmenting|finished defragmenting directory)"'
    return {host: re.findall(moments, lab.ssh(host, log)) for host in bad_day.planes(lab)}


def assert_one_at_a_time(lab, before, last):
    new = {host: sorted(set(moments) - set(before[host])) for host, moments in defragmentations(lab).items()}
    assert [len(moments) for moments in new.values()] == [2, 2, 2]
    hosts = [host for _moment, host in sorted((moment, host) for host, moments in new.items() for moment in moments)]
    assert hosts[::2] == hosts[1::2]
    assert hosts[-1] == last


def assert_cured(lab, uids):
    lab.kubectl("create", "configmap", "written")
    lab.kubectl("delete", "configmap", "written")
    assert [said for said in members(lab).values() if said.get("errors") or int(said["dbSize"]) > QUOTA / 2] == []
    lab.settle()
    bad_day.assert_healed(lab, uids)


def test_a_defragmentation_that_pays_is_planned_and_costs_no_request(lab):
    for number in range(200):
        store(lab, "ballast", number)
        if number % 2 and int(members(lab)["cp1"]["dbSize"]) > QUOTA * 0.84:
            break
    node_code(lab, "cp1", ETCD + COMPACT)
    wait_for("the free pages", lambda: all(int(each["dbSizeInUse"]) < QUOTA / 2 for each in members(lab).values()))
    assert_converged(lab, "--limit=cp1,cp2,cp3", slotwise_etcd_defragment=False)

    before, last = defragmentations(lab), leader(lab)
    with watching(lab) as effects, Probe(lab) as probe:
        output = lab.playbook("upgrade").output
    assert "etcd is defragmented: its file has" in output
    assert (effects.restarted, effects.cordoned, probe.failures) == ([], [], [])
    assert [taken for _host, taken in effects.slots] == [True, False] * 3
    assert_one_at_a_time(lab, before, last)
    assert whole_plan(lab)["findings"] == []
    assert_converged(lab)


def test_a_full_etcd_is_named_and_cured(lab):
    uids = bad_day.uids(lab)
    fill(lab, with_history=True)
    plan = whole_plan(lab)
    assert [each["check"] for each in plan["findings"]] == ["etcd-alarm"]
    assert [action["kind"] for action in plan["cluster"]["actions"]] == ["etcd_alarm"]
    assert status(lab)["etcd"]["alarms"] == ["NOSPACE"]
    lab.inventory.add("new1", "kube_node")
    assert "NOSPACE" in refused(lab, "scale", "--limit=new1")
    lab.reset_inventory()
    assert "NOSPACE" in refused(lab, "remove_node", node="w1", skip_confirmation=True)
    assert "run upgrade without --limit" in refused(lab, "upgrade", "--limit=cp1,w1")

    before, last = defragmentations(lab), leader(lab)
    approved = lab.directory / "cure.json"
    approved.write_text(json.dumps(plan))
    bad_day.heal(lab, vars={"slotwise_approved_plan": approved})
    assert_one_at_a_time(lab, before, last)
    assert_cured(lab, uids)


def test_an_etcd_that_is_full_of_objects_stays_so_until_some_are_deleted(lab):
    uids = bad_day.uids(lab)
    fill(lab, with_history=False)
    # So that the objects alone are over the quota, however closely etcd packs them.
    for host in bad_day.planes(lab):
        change_the_quota(lab, host, QUOTA, QUOTA * 3 // 4)
    run = bad_day.heal(lab, check=False)
    assert run.returncode != 0 and "etcd stays full" in run.output, run.output

    throw_ballast_out(lab)
    with lab.without_api():
        manual.run(lab, "etcd is full")
    assert_cured(lab, uids)


def change_the_quota(lab, host, old, new):
    """With no write to the API, which could not show a new static pod."""
    path = "/etc/etcd.env" if lab.shape.flavour == "kubespray" else "/etc/kubernetes/manifests/etcd.yaml"
    lab.ssh(host, f"sed 's/={old}/={new}/' {path} >/run/m && mv /run/m {path}; systemctl try-restart etcd; true")
    script = f"{ETCD}from _node.system import etcd_state\nstate = etcd_state.read(gateway)\n"
    script += "print(len(state.in_quorum), [each.quota for each in state.statuses.values()])"
    count = bad_day.planes(lab).index(host) + 1

    def has_it():
        said = node_code(lab, host, script)
        return said.startswith("3 ") and said.count(str(new)) == count

    wait_for("the new quota", has_it, 180, interval=2)


def test_a_cure_is_finished_after_a_power_cut_a_killed_run_and_with_a_member_off(lab):
    uids = bad_day.uids(lab)
    fill(lab, with_history=True)
    disasters.power_cycle(lab, ["cp1", "cp2"])
    lab.stop("cp3")
    wait_for("etcd", lambda: "NOSPACE" in lab.playbook("plan", check=False).output, 300)
    bad_day.kill_at(lab, "upgrade", "Run prepare")
    run = bad_day.heal(lab, "--limit=all,!cp3")
    assert "does not answer" in run.output
    lab.kubectl("create", "configmap", "with-two")

    lab.start("cp3")
    wait_for("the third member", lambda: members(lab)["cp3"], 180, interval=2)
    bad_day.heal(lab)
    assert_cured(lab, uids)


def test_a_member_that_is_down_and_a_lost_quorum_are_named(lab):
    lab.stop("cp3")
    found = status(lab)["etcd"]
    assert [problem["kind"] for problem in found["problems"]] == ["silent"]
    assert sorted(member["role"] for member in found["members"]) == ["follower", "leader", "no answer"]
    (finding,) = whole_plan(lab, "--limit=w1")["findings"]
    assert f"does not answer at https://{lab.address('cp3')}:2379" in finding["message"]

    lab.stop("cp2")
    for playbook in ("plan", "status"):
        run = lab.playbook(playbook, check=False)
        assert run.returncode != 0 and "etcd has no leader" in run.output, run.output
