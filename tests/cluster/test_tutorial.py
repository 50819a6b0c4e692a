"""The tutorial and the how-tos that follow it, as they are printed, outside the checkout. The tests run in order."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

from tools.lab import Lab, Shape
from tools.lab.inspection import configz
from tools.lab.playbook import environment
from tools.lab.shell import CHECKOUT, write

REPOSITORY = "https://git.example.com/slotwise.kube.git"
SHOP = "[Service]\nExecStart=/bin/sleep infinity\n"


def blocks(page, language="sh"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (CHECKOUT / page).read_text())


class Operator:
    """A home with a kubeconfig, and an empty directory to work in."""

    def __init__(self, lab, home):
        self.lab = lab
        self.home = home
        self.directory = home / "cluster"
        self.directory.mkdir()
        write(home / ".kube/config", lab.kubeconfig.read_text(), 0o600)
        write(home / ".gitconfig", f'[url "file://{CHECKOUT}"]\n\tinsteadOf = {REPOSITORY}\n')

    def types(self, script):
        how = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        env = environment({"HOME": str(self.home)})
        done = subprocess.run(self.lab.inside("bash", "-ec", script), cwd=self.directory, env=env, timeout=900, **how)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def learns_the_way_into_the_lab(self):
        """What differs from one site to the next: the SSH user and key, and the mirror."""
        variables = yaml.safe_load(self.lab.inventory.path.read_text())["all"]["vars"]
        write(self.directory / "inventory/group_vars/k8s_cluster.yml", yaml.safe_dump(variables))


@pytest.fixture(scope="module")
def operator(tmp_path_factory):
    with Lab.up(f"tutorial-{os.getpid()}", Shape(workers=2, spares=1, version="1.34.0")) as lab:
        yield Operator(lab, tmp_path_factory.mktemp("home"))


def test_the_tutorial_goes_from_a_kubeconfig_to_an_upgrade(operator):
    install, inventory, first_plan, ask, upgrade, check = blocks("docs/tutorial.md")
    assert install in blocks("README.md")
    operator.types(install)
    assert "@kube_control_plane" in operator.types(inventory)
    operator.learns_the_way_into_the_lab()

    found = operator.types(first_plan)
    assert "Kubernetes 1.34.0, layout kubeadm, 1 control plane, 2 workers" in found
    assert "asks for no version and no setting" in found and "Nothing to do." in found

    planned = operator.types(ask)
    assert planned.index("Lost or interrupted") < planned.index("API outage") < planned.index("running 1.34.0")
    operator.types(upgrade)
    assert {version.lstrip("v") for version in operator.lab.versions().values()} == {"1.34.3"}
    afterwards = operator.types(check)
    assert "Nothing to do." in afterwards and "1.34.0" in afterwards


def test_a_kubelet_setting_is_changed_and_its_plan_is_the_readmes(operator):
    ask, upgrade = blocks("docs/kubelet-settings.md")
    (in_readme,) = blocks("README.md", "text")
    assert in_readme in operator.types(ask)
    operator.types(upgrade)
    thresholds = [configz(operator.lab, node)["imageGCLowThresholdPercent"] for node in ("cp1", "w1", "w2")]
    assert thresholds == [80, 70, 70]


def test_a_service_is_rolled(operator):
    lab = operator.lab
    for host in ("w1", "w2"):
        write(lab.disk(host) / "etc/systemd/system/shop.service", SHOP)
    write(operator.directory / "inventory/web.yml", yaml.safe_dump({"web": {"hosts": {"w1": None, "w2": None}}}))
    (script,) = blocks("docs/rolling-a-service.md")
    operator.types(script)
    assert [lab.ssh(host, "systemctl is-active shop").strip() for host in ("w1", "w2")] == ["active", "active"]


def test_a_file_adds_a_host_and_a_saved_inventory_stands_in_for_the_plugin(operator):
    lab = operator.lab
    inventory = operator.directory / "inventory"
    new_host = {"kube_node": {"hosts": {"new1": {"ansible_host": lab.address("new1")}}}}
    write(inventory / "hosts.yml", yaml.safe_dump(new_host))
    write(inventory / "host_vars/new1.yml", yaml.safe_dump({"node_labels": {"tier": "db"}}))
    joined = operator.types("ansible-playbook slotwise.kube.scale -i inventory --limit new1")
    assert 'label tier: running none, wanted "db"' in joined
    (inventory / "hosts.yml").unlink()

    (save,) = blocks("docs/inventory.md")
    operator.types(save)
    (inventory / "nodes.yml").unlink()
    shutil.move(operator.directory / "saved-hosts.yml", inventory)
    assert "Plan: 4 hosts. Nothing to do." in operator.types("ansible-playbook slotwise.kube.plan -i inventory")
