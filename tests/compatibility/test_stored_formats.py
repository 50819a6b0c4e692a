"""One sample of each thing that format 1 stores, as 0.1.0 wrote it, opens whole."""

import json

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files
from ansible_collections.slotwise.kube.plugins.module_utils._node.undo_log import UndoLog
from ansible_collections.slotwise.kube.plugins.plugin_utils._control import status
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import controls, records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.labels import Metadata, TaintKey
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import parse_node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components.owned_settings import Owned
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.journal import Durations
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.stores import lease_store
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.stores.local_store import LocalStore
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.node_labels import RegisterNodeAgain
from tests.api.slots import LEASES
from tests.compatibility.samples import keys, sample, text
from tests.unit.plan.builders import cluster, control_plane, host, leaf, plan, task_of, tasks


@pytest.mark.parametrize("name", ["lease-slot", "lease-queue"])
def test_a_lease_is_read_whole_and_would_be_written_with_the_same_keys(name):
    lease = sample(name)
    claim = lease_store.parse(lease)
    assert (claim.holder, claim.seconds) == (lease["spec"]["holderIdentity"], 60)
    assert json.loads(lease["metadata"]["annotations"][lease_store.ANNOTATION]).items() <= claim.record().items()


def test_a_pause_and_a_stop_still_hold():
    found = controls.parse(sample("lease-controls"))
    assert found.paused(["kube_control_plane"]).endswith("by ana@laptop at 2026-12-29T07:10:54Z (backup)")
    assert (found.paused(["kube_node"]), found.stops(found.stop.id)) == (None, None)
    assert found.stops("").endswith("(bad release)")


def test_a_nodes_records_still_say_what_is_ours():
    joined, cordoned = parse_node(sample("node-joined")), parse_node(sample("node-cordoned"))
    assert (joined.joined, joined.ours) == (True, Metadata({"tier": "gpu"}, {TaintKey("gpu", "NoSchedule"): "yes"}))
    assert records.read(sample("node-cordoned"), records.CORDON)["daemon_starts"] == ["2026-12-29T07:09:58Z"]
    assert "Uncordon" in tasks(plan(host("w2"), cluster(nodes=[cordoned])))


def test_a_hosts_records_still_say_what_is_ours_and_what_was_interrupted():
    def holding(path, name):
        return host("w1", records={path: text(name)})

    assert Owned.of(holding(paths.OWNED, "owned").record(paths.OWNED)).record() == text("owned")
    assert tasks(plan(holding(paths.JOIN, "join"), goal=Goal.SCALE))[-1] == "MarkJoined"
    assert (
        task_of(plan(holding(paths.SAVED_NODE, "saved-node")), RegisterNodeAgain).node == sample("saved-node")["node"]
    )


def test_the_files_kept_for_a_rollback_are_found(fs):
    fs.add_real_directory(__file__.rpartition("/")[0])
    files.write(f"{paths.PREVIOUS}/index.json", text("previous-index"))
    files.write(f"{paths.PREVIOUS}/%2Fvar%2Flib%2Fkubelet%2Fkubeadm-flags.env", "before")
    for path in sample("previous-index")["existed"]:
        files.write(path, "after")
    log = UndoLog(paths.PREVIOUS)
    kept = log.paths
    log.restore()
    assert [files.read(path) for path in kept] == [None, "before", None]


def test_the_local_stores_slot_and_the_durations_are_read(tmp_path):
    stored, store = sample("local-slot"), LocalStore(tmp_path)
    (tmp_path / "slotwise-h1.json").write_text(text("local-slot"))
    with store.attend(stored["holder"]):
        (claim,) = store.claims()
    identity = {"holder": claim.holder, "seconds": claim.seconds, "uid": claim.uid, "revision": claim.revision}
    assert stored.items() <= (claim.record() | identity).items()
    (tmp_path / "durations").mkdir()
    (tmp_path / "durations/acfe1fecda8bf79f.json").write_text(text("durations"))
    assert Durations(tmp_path, "roll").recall() == sample("durations")["seconds"]


def test_status_shows_those_leases_as_it_did(client, world, project):
    node = world.node()
    world.report(node, version="v1.33.4")
    for name in ("lease-slot", "lease-queue", "lease-controls"):
        lease = sample(name)
        kept = {key: lease["metadata"][key] for key in ("name", "labels", "annotations")}
        client.post(LEASES, {"metadata": kept, "spec": lease["spec"]})
    found = status.gather(client, "kube-system")
    found.certificates.extend(status.expiries([host("cp1", control_plane=control_plane(apiserver=leaf("a")))]))
    found.marked_as_waiting.append(node)
    was, now = sample("status"), json.loads(json.dumps(found.document()))
    assert keys(was) <= keys(now)
    assert now["pauses"] == was["pauses"]
    for part in ("slots", "queue"):
        lasting = [key for key in was[part][0] if key != "since" and not key.endswith("seconds")]
        assert [[each[key] for key in lasting] for each in now[part]] == [[was[part][0][key] for key in lasting]]
