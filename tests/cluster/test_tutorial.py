"""The tutorial and the how-tos, as they are printed, outside the checkout. The tests run in order."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from tests.cluster import hardening
from tests.manual import blocks
from tools.lab import Lab, Shape
from tools.lab.inspection import configz
from tools.lab.playbook import environment
from tools.lab.shell import CHECKOUT, write

REPOSITORY = "https://git.example.com/slotwise.kube.git"
SHOP = "[Service]\nExecStart=/bin/sleep infinity\n"


class Operator:
    """A home with a kubeconfig, and an empty directory to work in."""

    def __init__(self, lab, home):
        self.lab = lab
        self.home = home
        self.directory = home / "cluster"
        self.directory.mkdir()
        write(home / ".kube/config", lab.kubeconfig.read_text(), 0o600)
        write(home / ".gitconfig", f'[url "file://{CHECKOUT}"]\n\tinsteadOf = {REPOSITORY}\n')

    def types(self, script, status=0):
        how = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        env = environment({"HOME": str(self.home), "PIP_NO_INDEX": "1"})
        done = subprocess.run(self.lab.inside("bash", "-ec", script), cwd=self.directory, env=env, timeout=900, **how)
        assert done.returncode == status, done.stdout
        return done.stdout

    def adds_variables(self, group, text):
        with (self.directory / f"inventory/group_vars/{group}.yml").open("a") as file:
            file.write(text)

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


@pytest.fixture(scope="module")
def installations(operator):
    """By its source, the directory that the collection is installed in."""
    build = f"ansible-galaxy collection build --output-path ~/built {CHECKOUT}"
    install = "ANSIBLE_COLLECTIONS_PATH=~/unpacked ansible-galaxy collection install ~/built/slotwise-kube-*.tar.gz"
    operator.types(f"{build} && {install}")
    return {"git": operator.directory / "collections", "tarball": operator.home / "unpacked"}


def job_directory(operator, name, collections, playbook, **variables):
    """As AWX makes one for ansible-runner."""
    directory = operator.home / f"job-{name}"
    (wrapper,) = (block for block in blocks("docs/reviewing.md", "yaml") if "import_playbook" in block)
    write(directory / "project/job.yml", wrapper.replace("slotwise.kube.upgrade", f"slotwise.kube.{playbook}"))
    write(directory / "env/envvars", json.dumps({"ANSIBLE_COLLECTIONS_PATH": str(collections)}))
    write(directory / "env/extravars", json.dumps(variables))
    write(directory / "env/settings", json.dumps({"idle_timeout": 300}))
    shutil.copytree(operator.directory / "inventory", directory / "inventory")
    return directory


@pytest.mark.parametrize(("source", "most_pods"), [("git", 120), ("tarball", 121)])
def test_each_installation_works_on_the_newest_ansible(operator, installations, source, most_pods):
    newest = CHECKOUT / ".venv-newest/bin/ansible-playbook"
    upgrade = f"{newest} slotwise.kube.upgrade -i inventory --limit w1 -e kubelet_max_pods={most_pods}"
    operator.types(f"ANSIBLE_COLLECTIONS_PATH={installations[source]} {upgrade}")
    assert configz(operator.lab, "w1")["maxPods"] == most_pods


@pytest.mark.parametrize(("source", "most_pods"), [("git", 130), ("tarball", 131)])
def test_each_installation_works_under_ansible_runner(operator, installations, source, most_pods):
    job = job_directory(operator, source, installations[source], "upgrade", kubelet_max_pods=most_pods)
    output = operator.types(f"ansible-runner run {job} --playbook job.yml --limit w1 --ident first")

    assert configz(operator.lab, "w1")["maxPods"] == most_pods
    assert f"wanted {most_pods}" in output
    events = [path.read_text() for path in (job / "artifacts/first/job_events").glob("*.json")]
    assert any(f"wanted {most_pods}" in json.loads(event)["stdout"] for event in events)
    key = yaml.safe_load(operator.lab.ssh("cp1", "cat /etc/kubernetes/admin.conf"))["users"][0]["user"]
    assert [event for event in events if key["client-key-data"][100:160] in event or "PRIVATE KEY" in event] == []


def test_a_job_that_would_ask_for_a_yes_fails_and_does_not_wait(operator, installations):
    job = job_directory(operator, "removal", installations["git"], "remove_node", node="w2")
    assert "pass -e skip_confirmation=true" in operator.types(f"ansible-runner run {job} --playbook job.yml", status=2)
    assert "w2" in operator.lab.nodes()


def test_backups_are_set_up(operator):
    libraries_and_key, take = blocks("docs/backups.md")
    recipient = operator.types(libraries_and_key).rpartition("Public key: ")[2].strip()
    (printed,) = map(yaml.safe_load, blocks("docs/backups.md", "yaml"))
    own = {"slotwise_backup_file": f"{operator.home}/backups/", "slotwise_backup_recipients": [recipient]}
    assert own.keys() <= printed.keys()
    operator.adds_variables("all", yaml.safe_dump(printed | own))

    assert "would restore" in operator.types(take)
    assert [file.suffix for file in (operator.home / "backups").iterdir()] == [".age"]


def test_the_cluster_is_hardened(operator):
    lab = operator.lab
    hardening.create_secret(lab)
    (settings,) = blocks("docs/hardening.md", "yaml")
    operator.adds_variables("k8s_cluster", settings)
    plan, upgrade = blocks("docs/hardening.md")

    assert "later in the run" in operator.types(plan)
    operator.types(upgrade)

    assert hardening.encryptions(lab) == {True}
    assert all(configz(lab, node)["serverTLSBootstrap"] for node in lab.nodes())
    assert "Nothing to do." in operator.types(plan)
