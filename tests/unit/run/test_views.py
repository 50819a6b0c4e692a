from ansible_collections.slotwise.kube.plugins.plugin_utils._run.store import Observation, RunStore
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.views import Views
from tests.unit.plan.builders import host, plan


def test_a_gate_with_a_short_timeout_leaves_ansible_time_to_start_its_command(tmp_path):
    worker = host("w1", {"slotwise_force_level": "restart", "slotwise_gates": [{"command": "true", "timeout": 3}]})
    store = RunStore(tmp_path)
    store.observations.save(Observation(worker), "w1")
    store.plans.save(plan(worker), "w1")
    (gate,) = Views(store, {"inventory_hostname": "w1"}, lambda value: value).work()["gates"]
    assert (gate["retries"] * gate["delay"], gate["limit"]) == (3, 23)
