"""The same variables, in each form that an inventory can give them. Each must give the same plan."""

import pytest
import yaml

from tools.lab.playbook import environment
from tools.lab.shell import run

pytestmark = pytest.mark.long
CLEAN = {
    "kube_version": "1.34.3",
    "kubelet_max_pods": 150,
    "node_labels": {"ssd": "true"},
    "slotwise_force_level": "drain",
}


def as_ini(lab, variables, newline):
    content = yaml.safe_load(lab.inventory.path.read_text())
    everyone = content.pop("all")
    lines = ["[all:vars]", *(f"{name}={value}" for name, value in (everyone["vars"] | variables).items())]
    for group, members in content.items():
        lines += [f"[{group}]", *(f"{host} ansible_host={lab.address(host)}" for host in members["hosts"])]
    lab.inventory.path.write_text("")
    path = lab.inventory.path.with_name("typed.ini")
    path.write_text(newline.join([*lines, ""]), newline="")
    return "-i", str(path)


def work(lab, *arguments, **how):
    """The plan, but for the digests of the variables: an approval binds those as they are spelled."""
    plan = lab.plan(*arguments, **how)
    for entry in plan.values():
        del entry["bound"]["variables"]
    return plan


def test_ini_extra_vars_templates_and_the_vault_give_the_same_plan(lab, tmp_path):
    expected = work(lab, vars=CLEAN)
    assert len(expected["w1"]["actions"]) == 4

    words = "kube_version=v1.34.3 kubelet_max_pods=150 node_labels='{\"ssd\": true}' slotwise_force_level=Drain"
    assert work(lab, "-e", words) == expected

    password = tmp_path / "password"
    password.write_text("for this test")
    secret = run(
        *lab.inside("ansible-vault", "encrypt_string", f"--vault-password-file={password}", "1.34.3"), env=environment()
    )
    variables = lab.inventory.path.parent / "group_vars/all.yml"
    variables.parent.mkdir()
    templated = (
        "kubelet_config_extra_args: {maxPods: '{{ 100 + 50 }}'}\r\nnode_labels: {ssd: yes}\r\n"
        "slotwise_force_level: '{{ \"drain\" }}'\r\n"
    )
    variables.write_text(f"\ufeff{templated}kube_version: {secret}\n", newline="")
    assert work(lab, f"--vault-password-file={password}") == expected
    variables.unlink()

    assert work(lab, *as_ini(lab, CLEAN, newline="\r\n")) == expected
