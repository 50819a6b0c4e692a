from ansible_collections.slotwise.kube.plugins.plugin_utils._run.store import Observation, RunStore
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.views import Views
from tests.unit.plan.builders import cluster, host, plan


def test_a_gate_with_a_short_timeout_leaves_ansible_time_to_start_its_command(tmp_path):
    worker = host("w1", {"slotwise_force_level": "restart", "slotwise_gates": [{"command": "true", "timeout": 3}]})
    store = RunStore(tmp_path)
    store.observations.save(Observation(worker), "w1")
    store.plans.save(plan(worker), "w1")
    (gate,) = Views(store, {"inventory_hostname": "w1"}, lambda value: value).work()["gates"]
    assert (gate["retries"] * gate["delay"], gate["limit"]) == (3, 23)


def test_what_the_roles_see_holds_no_command_and_no_password(tmp_path):
    variables = {
        "kube_version": "1.34.3",
        "slotwise_gates_db": ["curl -u me:swordfish db"],
        "https_proxy": "http://me:swordfish@proxy",
        "dl_k8s_io_url": "https://me:swordfish@mirror",
        "download_localhost": True,
    }
    worker = host("w1", variables)
    store = RunStore(tmp_path)
    store.observations.save(Observation(worker), "w1")
    store.plans.save(plan(worker, cluster("1.34.3")), "w1")
    work = Views(store, {"inventory_hostname": "w1"}, lambda value: value).work()
    assert ([gate["name"] for gate in work["gates"]], len(work["copies"])) == (["slotwise_gates_db[0]"], 2)
    assert "swordfish" not in str(work)
