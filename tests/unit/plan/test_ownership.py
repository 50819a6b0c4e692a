"""Only what we set is undone, and a value that someone has edited since is theirs."""

import dataclasses
import json

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects import labels
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.labels import Metadata, TaintKey
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import owned_values
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components import layouts
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.owned_values import OwnedValues
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.kubelet.next_start import next_start
from tests.unit.plan.builders import cluster, host, kubelet, plan, reasons, refusal

DROP_IN = f"{layouts.DROP_IN_DIR}/{layouts.DROP_IN}"
BURST = ("eventBurst",)
on_both_layouts = pytest.mark.parametrize("kubespray", [False, True], ids=["kubeadm", "kubespray"])


def wanting(burst, verbosity):
    return {"kubelet_config_extra_args": {"eventBurst": burst}, "kubelet_custom_flags": [f"--v={verbosity}"]}


class Disk:
    """A host's files, and a kubelet that has been started with them."""

    def __init__(self, kubespray, config="eventBurst: 10\n"):
        self.first = kubelet(config=config, flags="--v=1", kubespray=kubespray)
        self.files = dict(self.first.files)

    def host(self, variables=None):
        texts = {path: text for path, text in self.files.items() if path != paths.OWNED}
        directory = layouts.next_flags(self.first, texts).get(layouts.CONFIG_DIR, [None])[-1]
        texts = {path: text for path, text in texts.items() if directory or layouts.DROP_IN_DIR not in path}
        flags = layouts.next_arguments(self.first, texts)
        running = dataclasses.replace(self.first, files=texts, flags=flags, config_dir=directory)
        records = {path: text for path, text in self.files.items() if path == paths.OWNED}
        return host("w1", variables, kubelet=running, records=records)

    def apply(self, variables=None, interrupted_after=None):
        one = self.host(variables)
        for write in next_start(one, cluster(), layouts.detect(one.seen), {}).edit.writes()[:interrupted_after]:
            self.files[write.path] = write.content
        self.files = {path: text for path, text in self.files.items() if text is not None}

    def edit(self, old, new):
        (path,) = (path for path, text in self.files.items() if old in text and path != paths.OWNED)
        self.files[path] = self.files[path].replace(old, new)

    def forget_values(self):
        """Makes the record one that 0.2.0 wrote."""
        record = json.loads(self.files[paths.OWNED])
        del record["values"]
        self.files[paths.OWNED] = json.dumps(record)

    @property
    def settings(self):
        return layouts.settings_on_disk(self.host().kubelet)

    @property
    def values(self):
        return self.settings.get(BURST), int(self.settings["logging", "verbosity"])


@on_both_layouts
@pytest.mark.parametrize(
    ("old", "new", "values", "reverted"),
    [
        ("eventBurst: 20", "eventBurst: 30", (30, 1), "restart: kubelet --v: running 2, wanted 1"),
        ("--v=2", "--v=3", (10, 3), "restart: kubelet eventBurst: running 20, wanted 10 (dropped from the inventory)"),
    ],
)
def test_a_hand_edit_stays_when_its_variable_is_dropped(kubespray, old, new, values, reverted):
    disk = Disk(kubespray)
    disk.apply(wanting(20, 2))
    disk.edit(old, new)
    assert reasons(plan(disk.host())) == [reverted]
    disk.apply()
    assert disk.values == values
    assert reasons(plan(disk.host())) == []


@on_both_layouts
def test_nothing_restarts_where_all_that_is_dropped_was_edited_by_hand(kubespray):
    disk = Disk(kubespray)
    disk.apply(wanting(20, 2))
    disk.edit("eventBurst: 20", "eventBurst: 30")
    disk.edit("--v=2", "")
    assert reasons(plan(disk.host())) == []


@on_both_layouts
def test_a_hand_edit_that_the_inventory_overrules_comes_back_when_the_variable_is_dropped(kubespray):
    disk = Disk(kubespray)
    disk.apply(wanting(20, 2))
    disk.edit("eventBurst: 20", "eventBurst: 30")
    disk.edit("--v=2", "--v=3")
    disk.apply(wanting(20, 2))
    assert disk.values == (20, 2)
    disk.apply()
    assert disk.values == (30, 3)


def test_another_spelling_of_our_value_is_no_hand_edit():
    disk = Disk(kubespray=True)
    disk.apply({"kubelet_config_extra_args": {"syncFrequency": "5m"}})
    disk.edit("5m", '"300s"')
    disk.apply()
    assert disk.files == disk.first.files


def test_a_setting_that_someone_added_to_our_drop_in_stays_in_use():
    disk = Disk(kubespray=False)
    disk.apply(wanting(20, 2))
    disk.files[DROP_IN] += "# For the batch jobs.\npodsPerCore: 4\n"
    disk.apply(wanting(25, 2))
    disk.apply()
    assert (disk.values, disk.settings["podsPerCore",]) == ((10, 1), 4)
    assert disk.files[DROP_IN].endswith("KubeletConfiguration\n# For the batch jobs.\npodsPerCore: 4\n")
    assert reasons(plan(disk.host())) == []


def test_a_drop_in_that_someone_put_beside_ours_stays_in_use():
    disk = Disk(kubespray=False)
    disk.apply(wanting(20, 2))
    disk.files[f"{layouts.DROP_IN_DIR}/50-theirs.conf"] = "podsPerCore: 4\n"
    disk.apply()
    assert (disk.values, disk.settings["podsPerCore",]) == ((10, 1), 4)
    assert DROP_IN not in disk.files


def test_our_drop_in_is_not_overwritten_while_a_hand_edit_in_it_does_not_parse():
    disk = Disk(kubespray=False)
    disk.apply(wanting(20, 2))
    disk.files[DROP_IN] += "podsPerCore: [4\n"
    assert f"{DROP_IN} cannot be edited in place" in refusal(plan(disk.host(wanting(20, 2))))


@on_both_layouts
@pytest.mark.parametrize("interrupted_after", [1, 2, 3])
@pytest.mark.parametrize("then", [wanting(25, 4), {}], ids=["changed", "dropped"])
def test_the_originals_come_back_wherever_the_writes_were_interrupted(kubespray, interrupted_after, then):
    disk = Disk(kubespray)
    disk.apply(wanting(20, 2))
    disk.apply(then, interrupted_after)
    disk.apply()
    assert disk.values == (10, 1)
    assert disk.host().kubelet.files == disk.first.files
    assert paths.OWNED not in disk.files


@pytest.mark.parametrize("running", ["first", "second"])
def test_an_interrupted_write_of_any_other_subject_keeps_the_original_too(running):
    key = ("flag", "v")
    owned = owned_values.converge({key: "original"}, OwnedValues(), {key: "first"}).after
    record = owned_values.converge({key: "first"}, owned, {key: "second"}).meanwhile.record()
    assert owned_values.converge({key: running}, OwnedValues.parse(record, ""), {}).changes == {key: "original"}


@on_both_layouts
def test_a_record_without_our_values_reverts_them_and_the_plan_names_what_may_be_a_hand_edit(kubespray):
    disk = Disk(kubespray)
    disk.apply(wanting(20, 2))
    disk.forget_values()
    assert reasons(plan(disk.host(wanting(20, 2)))) == []
    disk.edit("eventBurst: 20", "eventBurst: 30")
    assert "are reverted: eventBurst: 30, --v=2; if one is a hand edit" in " ".join(plan(disk.host()).notes)
    disk.apply()
    assert disk.files == disk.first.files


@on_both_layouts
def test_a_record_without_our_values_gets_them_with_the_next_write(kubespray):
    disk = Disk(kubespray)
    disk.apply(wanting(20, 2))
    disk.forget_values()
    disk.apply(wanting(20, 4))
    disk.edit("eventBurst: 20", "eventBurst: 30")
    assert "hand edit" not in " ".join(plan(disk.host()).notes)
    disk.apply()
    assert disk.values == (30, 1)


def test_the_record_keeps_the_keys_that_earlier_releases_read():
    disk = Disk(kubespray=True)
    disk.apply(wanting(20, 2))
    record = json.loads(disk.files[paths.OWNED])
    assert (record["version"], record["settings"], record["flags"]) == (1, [[["eventBurst"], 10]], {"v": ["1"]})


@pytest.mark.parametrize("damage", ['"settings": [1]', '"flags": []', '"values": [{}]'])
def test_a_damaged_record_is_refused_by_name(damage):
    one = host("w1", records={paths.OWNED: f'{{"version": 1, {damage}}}'})
    assert f"{paths.OWNED} is damaged" in refusal(plan(one))


def metadata(value):
    return Metadata({"tier": value}, {TaintKey("tier", "NoSchedule"): value})


@pytest.mark.parametrize(("running", "left"), [("ours", "original"), ("edited", "edited")])
def test_a_dropped_label_or_taint_gets_its_original_value_unless_it_was_edited_since(running, left):
    _after, ours = labels.converge(metadata("original"), Metadata(), metadata("ours"))
    stored = json.loads(json.dumps(labels.as_record(ours)))
    after, ours = labels.converge(metadata(running), labels.of_record(stored), Metadata())
    assert (after, labels.as_record(ours)) == (metadata(left), None)
