"""Encryption at rest: every server reads every Secret, wherever a run is interrupted and whatever the next wants."""

import itertools
import json
import random

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import InputError
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import approval
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import plan_json
from tests.unit.plan.builders import printed, want
from tests.unit.plan.control_planes import KEYS, PKI, SERVER, ControlPlanes, changes

ON, OFF = {"kube_encrypt_secret_data": True}, {"kube_encrypt_secret_data": False}
FLAG = "encryption-provider-config"


def encrypted(count=3, **shape):
    planes = ControlPlanes(count, **shape)
    planes.upgrade(**ON)
    return planes


def write_and_read_everywhere(planes):
    for resource, stored in planes.etcd.items():
        writers = {host: planes.providers(host, resource)[0] for host in planes.disks}
        stored |= {host: label for host, (label, _key) in writers.items()}
        for host in planes.disks:
            readable = planes.providers(host, resource)
            assert set(writers.values()) <= set(readable)
            assert set(stored.values()) <= {label for label, _key in readable}


def test_it_ends_as_kubespray_would_write_it_with_one_key_and_two_restarts_of_each_server():
    planes = ControlPlanes(3)
    assert planes.upgrade(**ON) == [f"cp{number} {SERVER}" for number in (1, 2, 3)] * 2
    assert {disk[KEYS] for disk in planes.disks.values()} == {planes.disks["cp1"][KEYS]}
    assert planes.providers("cp1") == [("secretbox:key", b"TheKey%026d" % 1), ("identity", b"")]
    assert planes.etcd == {"secrets": {"old": "secretbox:key"}, "configmaps": {"old": "identity"}}
    assert {"name": FLAG, "value": KEYS} in planes.state.config["apiServer"]["extraArgs"]


def test_false_decrypts_before_the_flag_goes_and_keeps_the_key_for_old_snapshots():
    planes = encrypted()
    planes.upgrade(**OFF)
    assert (FLAG in planes.flags(), planes.etcd["secrets"], planes.state.config["apiServer"]) == (
        False,
        {"old": "identity"},
        {},
    )
    planes.upgrade()
    planes.upgrade(**ON)
    assert planes.keys_made == 1


@pytest.mark.parametrize("seed", range(6))
def test_every_secret_reads_however_runs_are_interrupted_and_turned_around(seed):
    chance, planes = random.Random(seed), ControlPlanes(2 + seed % 2)
    both = ON | {"kube_encryption_resources": ["secrets", "configmaps"]}
    for _run in range(5):
        variables = chance.choice([ON, ON, OFF, both, ON | {"kube_encryption_resources": ["secrets"]}])
        for _action in itertools.islice(planes.actions(**variables), chance.randint(1, 2 * len(planes.disks) + 2)):
            write_and_read_everywhere(planes)
    planes.upgrade(**ON, kube_encryption_resources=["secrets"])
    assert {name: set(stored.values()) for name, stored in planes.etcd.items()} == {
        "secrets": {"secretbox:key"},
        "configmaps": {"identity"},
    }


@pytest.mark.parametrize("variables", [ON, OFF], ids=["on", "off"])
def test_the_first_plan_names_all_that_the_later_ones_do_and_none_shows_the_key(variables):
    planes = encrypted() if variables is OFF else ControlPlanes(3)
    first = planes.plan(**variables)
    written = json.dumps(plan_json.document(first, planes.state, dict.fromkeys(planes.disks)))
    approved = {action["id"] for part in json.loads(written)["hosts"].values() for action in part["actions"]}
    approved |= {action["id"] for action in json.loads(written)["cluster"]["actions"]}
    for _action in planes.actions(**variables):
        later = planes.plan(**variables)
        remaining = [change for part in (*later.hosts.values(), later.cluster) for change in part.all_changes]
        assert [change.reason for change in remaining if approval.id_of(change, planes.state) not in approved] == []
        written += printed(later)
    secret = planes.document(KEYS)["resources"][0]["providers"]
    (key,) = [provider["secretbox"]["keys"][0]["secret"] for provider in secret if "secretbox" in provider]
    records = [text for path, text in planes.disks["cp1"].items() if path != KEYS]
    assert [text for text in (written, str(planes.state.config_record), *records) if key in text] == []


def test_secrets_that_another_tool_left_in_the_clear_are_stored_again_with_no_restart():
    planes = encrypted()
    planes.etcd["secrets"]["restored"] = "identity"
    assert (planes.upgrade(**ON), set(planes.etcd["secrets"].values())) == ([], {"secretbox:key"})


def test_a_server_that_has_not_loaded_its_file_holds_the_others_back():
    planes = ControlPlanes(2)
    list(itertools.islice(planes.actions(**ON), 2))
    planes.edited["cp2"] = {KEYS}
    decided = planes.plan(**ON, slotwise_waive_checks="encryption-keys")
    assert decided.hosts["cp1"].changes == ()
    assert [change.reason for change in decided.hosts["cp2"].changes] == [f"{KEYS} changed after {SERVER} started"]


def test_dropping_the_variable_changes_nothing():
    planes = encrypted()
    assert changes(planes.plan()) == []


def test_an_encryption_that_was_set_up_by_other_means_is_not_turned_off():
    planes = ControlPlanes(flags=[f"--{FLAG}={PKI}/mine.yaml"])
    planes.disks["cp1"][f"{PKI}/mine.yaml"] = encrypted(1).disks["cp1"][KEYS]
    decided = planes.plan(**OFF)
    assert (changes(decided), decided.hosts["cp1"].not_compared) == ([], ("kube_encrypt_secret_data",))


@pytest.mark.parametrize("variables", [ON, {}], ids=["set", "not set"])
def test_a_file_that_has_lost_a_key_which_etcd_needs_is_not_loaded(variables):
    planes = encrypted(1)
    planes.disks["cp1"][KEYS] = planes.disks["cp1"][KEYS].replace("name: key", "name: other")
    planes.edited["cp1"] = {KEYS}
    assert "stored with secretbox:key" in planes.refusal(**variables)


def test_what_could_leave_a_server_behind_is_refused():
    assert "cp2 is outside --limit" in ControlPlanes(2).refusal(limit=["cp1"], **ON)
    planes = encrypted(2)
    assert changes(planes.plan(limit=["cp1"], **ON)) == []
    assert "and kube_encryption_algorithm is aescbc" in planes.refusal(**ON, kube_encryption_algorithm="aescbc")
    document = planes.document(KEYS, "cp2")
    document["resources"][0]["providers"][0]["secretbox"]["keys"][0]["secret"] = "b3RoZXI="
    planes.disks["cp2"][KEYS] = yaml.safe_dump(document)
    assert "with different keys" in planes.refusal(**ON)
    del planes.disks["cp2"][KEYS]
    assert f"{KEYS} on cp2 is missing" in planes.refusal(**OFF)


@pytest.mark.parametrize(
    "variables",
    [{"kube_encryption_resources": ["*.*"]}, {"kube_encryption_algorithm": "kms"}, {"kube_encrypt_token": "swordfish"}],
)
def test_bad_values_are_named_and_no_key_is_shown(variables):
    with pytest.raises(InputError, match=next(iter(variables))) as error:
        want(**variables)
    assert "swordfish" not in str(error.value)


def test_secrets_that_lost_their_flag_or_their_key_are_not_passed_over():
    planes = encrypted(1)
    key_file = planes.disks["cp1"][KEYS]
    planes.disks = ControlPlanes(1).disks
    assert "no control plane has that key" in planes.refusal(**ON)
    planes.disks["cp1"][KEYS] = key_file
    assert "no API server has a key" in planes.refusal(**OFF)
    planes.upgrade(**ON)
    assert planes.providers("cp1")[0] == ("secretbox:key", b"TheKey%026d" % 1)


def test_a_new_token_replaces_the_key_only_after_decrypting_and_all_files_stay_alike():
    planes, token = encrypted(2), {"kube_encrypt_token": "n" * 32}
    assert planes.plan(**ON, **token).hosts["cp1"].not_compared == ("kube_encrypt_token",)
    planes.upgrade(**OFF)
    del planes.disks["cp1"][KEYS]
    planes.upgrade(**ON, **token)
    assert [key for _label, key in planes.providers("cp1")] == [b"n" * 32, b"", b"TheKey%026d" % 1]
    assert planes.disks["cp1"][KEYS] == planes.disks["cp2"][KEYS]


def test_on_kubesprays_layout_nothing_stays_encrypted_that_its_next_run_would_not_cover():
    planes = ControlPlanes(kubespray=True)
    planes.upgrade(**ON, kube_encryption_resources=["secrets", "configmaps"])
    planes.upgrade(**ON)
    assert planes.etcd == {"secrets": {"old": "secretbox:key"}, "configmaps": {"old": "identity"}}


def test_a_server_that_reloads_its_file_is_restarted_all_the_same_and_loses_that_flag_too():
    planes = encrypted(1, flags=[f"--{FLAG}-automatic-reload=true"])
    planes.edited["cp1"] = {KEYS}
    assert planes.upgrade(**ON) == [f"cp1 {SERVER}"]
    planes.upgrade(**OFF)
    assert [flag for flag in planes.flags() if FLAG in flag] == []


@pytest.mark.parametrize("variables", [ON, OFF, {}], ids=["on", "off", "not set"])
def test_an_edited_file_is_loaded_only_once_someone_has_vouched_for_its_keys(variables):
    planes = encrypted(1)
    planes.edited["cp1"] = {KEYS}
    assert "slotwise_waive_checks=encryption-keys" in planes.refusal(**variables)
    assert changes(planes.plan(**variables, slotwise_waive_checks="encryption-keys"))


def test_a_resource_that_was_edited_out_of_the_file_is_missed():
    planes = encrypted(1)
    planes.etcd["configmaps"]["old"] = "secretbox:key"
    planes.edited["cp1"] = {KEYS}
    assert "etcd has configmaps that are stored with secretbox:key" in planes.refusal()


def test_a_resource_that_is_added_shares_the_key_in_use():
    planes = encrypted(1)
    planes.upgrade(**ON, kube_encryption_resources=["secrets", "configmaps"], kube_encrypt_token="n" * 32)
    assert (
        planes.providers("cp1", "configmaps")[0] == planes.providers("cp1")[0] == ("secretbox:key", b"TheKey%026d" % 1)
    )


def test_on_kubesprays_layout_an_encryption_of_ones_own_keeps_its_resources():
    model = ControlPlanes()
    model.upgrade(**ON, kube_encryption_resources=["secrets", "configmaps"])
    planes = ControlPlanes(flags=[f"--{FLAG}={PKI}/mine.yaml"], kubespray=True)
    planes.disks["cp1"][f"{PKI}/mine.yaml"], planes.etcd = model.disks["cp1"][KEYS], model.etcd
    planes.upgrade(**ON)
    assert planes.etcd["configmaps"] == {"old": "secretbox:key"}
