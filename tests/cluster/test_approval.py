"""An approved plan binds the Node, the machine, the variables, and all that the operator's task files use."""

import json
import shutil

import pytest
import yaml
from ansible.parsing.vault import VaultLib, VaultSecret

from tests.cluster.outside import killed_and_run_again, notes, refused, watching, whole_plan
from tools.lab.inventory import Inventory
from tools.lab.operations import remove
from tools.lab.shell import write

RESTART = {"slotwise_force_level": "restart", "slotwise_before_tasks": ["tasks/hook.yml"]}


def approval(tmp_path, plan):
    return {"slotwise_approved_plan": write(tmp_path / "approved.json", json.dumps(plan))}


def task_files(lab, inner):
    directory = lab.inventory.path.parent / "tasks"
    write(directory / "hook.yml", "- ansible.builtin.include_tasks: inner.yml\n")
    return write(directory / "inner.yml", yaml.safe_dump([inner]))


def test_an_approved_removal_removes_no_other_node(lab, tmp_path):
    file = tmp_path / "approved.json"
    removal = {"node": "w2", "skip_confirmation": True}
    lab.playbook("remove_node", "--check", vars=removal | {"slotwise_plan_file": file})
    lab.inventory.add("w2", ansible_host=lab.address("w1"))
    output = refused(lab, "remove_node", slotwise_approved_plan=file, **removal)
    assert "w2: it is the Node w1; approved was the Node w2" in output


def test_task_files_and_variables_are_bound_also_from_another_directory(lab, tmp_path, monkeypatch):
    log = tmp_path / "log"
    task = {"ansible.builtin.shell": f"echo {{{{ word }}}} {{{{ hostvars.w2.ansible_host }}}} >>{log}"}
    inner = task_files(lab, task | {"delegate_to": "localhost"})
    lab.inventory.host_vars("w1", word="{{ secret }}", secret="swordfish")
    plan = whole_plan(lab, "--limit=w1", **RESTART)
    assert "swordfish" not in json.dumps(plan)
    bound = RESTART | approval(tmp_path, plan)
    checkout = shutil.copytree(lab.inventory.path.parent, tmp_path / "checkout")

    inner.write_text(inner.read_text() + "- ansible.builtin.ping:\n")
    others = {"secret": "trout", "kubeadm_ignore_preflight_errors": "all", "dl_k8s_io_url": "http://127.0.0.1:1"}
    output = refused(lab, "upgrade", "--limit=w1", **bound, **others)
    assert "w1: the file inner.yml has other content than was approved" in output
    for name in others:
        assert f" {name} has another value" in output or f" {name} is set, and was not" in output
    assert not log.exists()

    monkeypatch.setattr(type(lab), "inventory", Inventory(checkout, lab.shape))
    with watching(lab) as effects:
        lab.playbook("upgrade", "--limit=w1", vars=bound)
    assert effects.restarted == ["w1 kubelet"]
    assert log.read_text() == f"swordfish {lab.address('w2')}\n"


@pytest.mark.long
def test_an_include_by_a_computed_name_cannot_be_approved(lab, tmp_path):
    task_files(lab, {"ansible.builtin.include_tasks": "{{ 'hook' }}.yml"})
    plan = whole_plan(lab, "--limit=w1", **RESTART)
    reason = "cannot be approved: inner.yml includes tasks by a computed name"
    assert reason in notes(plan["hosts"], "w1")
    assert f"w1: its task files {reason}" in refused(
        lab, "upgrade", "--limit=w1", **RESTART, **approval(tmp_path, plan)
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("change", "said"), [("file", "the file inner.yml has other content"), ("machine", "it is another machine")]
)
def test_a_host_is_compared_again_in_its_slot(lab, tmp_path, change, said):
    """The task file of w1 makes the change, after the run has compared both hosts."""
    inner = lab.inventory.path.parent / "tasks/inner.yml"
    machine_id = lab.ssh("w2", "cat /etc/machine-id").strip()
    tasks = {
        "file": {"ansible.builtin.shell": f"echo >>{inner}", "delegate_to": "localhost"},
        "machine": {"ansible.builtin.shell": f"echo {'1' * 32} >/etc/machine-id", "delegate_to": "w2", "become": True},
    }
    task_files(lab, tasks[change])
    variables = RESTART | {"rolling_slots_order": "inventory"}
    variables |= approval(tmp_path, whole_plan(lab, "--limit=w1,w2", **variables))
    try:
        with watching(lab) as effects:
            run = lab.start_playbook("upgrade", "--limit=w1,w2", vars=variables)
            lab.by_hand("w2")
            run.wait(check=False)
    finally:
        lab.ssh("w2", f"echo {machine_id} >/etc/machine-id")
    assert run.returncode != 0 and said in run.output, run.output
    assert effects.restarted == ["w1 kubelet"]


@pytest.mark.long
def test_a_join_takes_the_approved_peer_also_outside_the_limit(lab, tmp_path):
    lab.inventory.add("new1")
    plan = whole_plan(lab)
    assert plan["hosts"]["new1"]["bound"]["peer"] == "w1"
    bound = approval(tmp_path, plan)
    output = refused(lab, "scale", "--limit=new1", slotwise_join_like="w2", **bound)
    assert "it would be made like w2; approved was w1" in output
    try:
        assert "made like w1" in lab.playbook("scale", "--limit=new1", vars=bound).output
    finally:
        remove(lab, "new1")


@pytest.mark.long
def test_a_role_and_a_vaulted_variable_are_bound(lab, tmp_path):
    def set_word(word):
        vaulted = VaultLib([("default", VaultSecret(b"key"))]).encrypt(word).decode().replace("\n", "\n  ")
        write(lab.inventory.path.parent / "host_vars/w1.yml", f"word: !vault |\n  {vaulted}")

    role = tmp_path / "greet"
    write(role / "tasks/main.yml", "- ansible.builtin.template: {src: a.j2, dest: /run/greeting}\n")
    write(role / "templates/a.j2", "{{ word }}")
    task_files(lab, {"ansible.builtin.include_role": {"name": str(role)}})
    arguments = ("--limit=w1", f"--vault-password-file={write(tmp_path / 'key', 'key')}")
    set_word("swordfish")
    bound = RESTART | approval(tmp_path, whole_plan(lab, *arguments, **RESTART))
    set_word("swordfish")
    lab.playbook("plan", *arguments, vars=bound)
    set_word("trout")
    write(role / "templates/a.j2", "{{ word }}!")
    output = refused(lab, "upgrade", *arguments, **bound)
    assert "word has another value" in output and "greet/templates/a.j2 has other content" in output
    assert "trout" not in output


@pytest.mark.long
def test_a_join_and_a_removal_that_were_killed_resume_under_their_approval(lab):
    lab.inventory.add("new1")
    kubelet_conf = lab.disk("new1") / "etc/kubernetes/kubelet.conf"
    try:
        killed_and_run_again(lab, "scale", kubelet_conf.exists)
        assert "new1" in lab.nodes()
        killed_and_run_again(lab, "remove_node", lambda: not kubelet_conf.exists(), node="new1", skip_confirmation=True)
        assert "new1" not in lab.nodes()
    finally:
        remove(lab, "new1")
