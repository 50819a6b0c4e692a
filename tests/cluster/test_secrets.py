"""Plants a marked secret in every variable that can hold one, runs at -vvv --diff, and searches all that is left."""

import json
import time

import pytest
import yaml
from ansible.parsing.vault import VaultLib, VaultSecret

from tests.cluster import planted
from tests.cluster.outside import node_code
from tests.cluster.planted import MARK
from tests.unit.plan.builders import want
from tools.lab import archives, audit, releases
from tools.lab.shape import MIRROR
from tools.lab.shell import write

FILES = (
    *("slotwise_plan_file", "slotwise_plan_markdown_file", "slotwise_metrics_file", "slotwise_status_file"),
    *("rolling_slots_report_json", "rolling_slots_report_html"),
)


class Search:
    """Runs playbooks, and collects whatever they print or write."""

    def __init__(self, lab, directory):
        self.lab = lab
        self.directory = directory
        self.texts = {}
        self._since = audit.now()
        self._began = int(time.time())
        self._runs = 0
        self._password = write(directory / "password", "open sesame")
        # Our own module logs nothing. One of Ansible's shows that the search would find what it logged.
        ping = {"hosts": "w1", "gather_facts": False, "tasks": [{"ansible.builtin.ping": None}]}
        lab.playbook(write(directory / "ping.yml", yaml.safe_dump([ping])))

    def vault(self, **variables):
        vault = VaultLib([("default", VaultSecret(b"open sesame"))])
        content = vault.encrypt(yaml.safe_dump(variables)).decode()
        write(self.lab.inventory.path.parent / "group_vars/kube_control_plane.yml", content)

    def run(self, playbook, *arguments, fails=False):
        """The secrets are in the inventory's files: those of -e would be on Ansible's own command line."""
        self._runs += 1
        files = {name: self.directory / f"{self._runs}-{name}" for name in FILES}
        options = ("-vvv", "--diff", f"--vault-password-file={self._password}")
        # The lab's user is root, for whom Ansible would leave sudo out, and sudo logs its command line.
        with_sudo = {"ANSIBLE_BECOME_ALLOW_SAME_USER": "true"}
        run = self.lab.playbook(playbook, *options, *arguments, vars=files, env=with_sudo, check=not fails)
        assert bool(run.returncode) == fails
        self.texts[f"the output of run {self._runs}"] = run.output
        self.texts |= {file.name: file.read_text() for file in files.values() if file.exists()}
        return run.output

    def found(self):
        """Each line with the mark, and where it is. The audit log has every state of every Lease and Node."""
        texts = self.texts | {"the audit log": "\n".join(map(json.dumps, self.lab.audit(self._since)))}
        texts["the API"] = self.lab.kubectl("get", "events,leases,nodes,configmaps,pods", "-A", "-oyaml")
        for host in self.lab.shape.hosts():
            texts[f"the journal of {host.name}"] = self.lab.ssh(host.name, f"journalctl -overbose -a -S@{self._began}")
        journals = "".join(text for place, text in texts.items() if "journal" in place)
        assert "Invoked with" in journals and "COMMAND=" in journals, "Ansible's and sudo's entries are not searched."
        lines = ((place, line) for place, text in texts.items() for line in text.splitlines())
        return [f"{place}: {line[:500]}" for place, line in lines if MARK.lower() in line.lower()]


@pytest.fixture
def search(lab, tmp_path):
    return Search(lab, tmp_path)


def test_a_plan_names_each_change_and_shows_no_secret(lab, search):
    lab.inventory.group_vars("all", **planted.FOR_WORKERS | planted.ONLY_PLANNED, **planted.gates(0))
    search.vault(**planted.VAULTED, kube_oidc_auth=True, kube_version=releases.OLD, kubelet_max_pods=111)
    # The components know none of the made-up flags, so that what they say of them is quoted in a refusal.
    output = search.run("plan", "--limit=cp1,w1", fails=True)
    assert search.found() == []
    for line in (
        "kubelet --manifest-url-header: running unset, wanted (hidden)",
        "kubelet staticPodURL: running unset, wanted https://(hidden)@pods.test/?(hidden)",
        "kubelet maxPods: running 110, wanted 111",
        "kube-apiserver --oidc-client-id: running unset, wanted (hidden)",
    ):
        assert line in output


def test_a_change_and_a_gate_that_fails_leave_no_secret_anywhere(lab, search):
    def with_gates(status):
        given = planted.gates(status)["slotwise_gates"]
        return [{"command": given[0], "timeout": 1}, given[1]] if status else given

    lab.inventory.host_vars("w1", **planted.FOR_WORKERS, slotwise_gates=with_gates(3))
    try:
        shown = search.run("upgrade", "--limit=w1", "--check")
        approved = f"--extra-vars=slotwise_approved_plan={search.directory}/1-slotwise_plan_file"
        failed = search.run("upgrade", "--limit=w1", approved, fails=True)
        search.run("status")
    finally:
        lab.inventory.host_vars("w1", slotwise_gates=with_gates(0))
        search.run("upgrade", "--limit=w1")
    assert search.found() == []
    assert "+kubelet staticPodURLHeader.X-Any: (hidden)" in shown
    assert "The gate slotwise_gates[0] does not pass: on w1, its command ends with status 3." in failed
    assert "the token (hidden) is refused" in failed
    assert "It was tried for " in failed and "w1 is not cordoned, but stays unfinished." in failed


@pytest.mark.parametrize("on_controller", [False, True], ids=["host", "controller"])
def test_downloads_through_a_proxy_put_no_password_on_a_command_line(lab, search, tmp_path, on_controller):
    """The kubelet's download is corrupt, so the run fails after kubeadm's has succeeded, and new1 does not join."""
    lab.inventory.add("new1")
    corrupt = write(lab.directory / f"mirror/release/v{releases.OLD}/bin/linux/amd64/kubelet", "cut short")
    try:
        with lab.only_through_proxy() as proxy:
            where = {"download_localhost": on_controller, "download_cache_dir": str(tmp_path / "cache")}
            lab.inventory.host_vars("new1", **planted.downloads(MIRROR, archives.GITHUB, proxy), **where)
            output = search.run("scale", "--limit=new1", fails=True)
        staged = lab.ssh("new1", "ls -A /usr/local/bin")
    finally:
        corrupt.unlink()
        lab.ssh("new1", "rm -f /usr/local/bin/.slotwise-*")
    assert search.found() == []
    assert "the download of kubelet does not match its checksum" in output
    assert "kubeadm" in (str(list(tmp_path.glob("cache/*"))) if on_controller else staged)


@pytest.mark.long
def test_packages_are_installed_through_a_proxy_with_a_password_and_only_once(lab):
    script = """
from _node.operations.join import InstallPackages
from _node.runner import run_tasks
from _node.system.commands import proxied
with proxied({proxies}):
    for result in run_tasks([InstallPackages("deb", [name]) for name in ("ipvsadm", "ipvsadm", "no-such-package")]):
        print(result.changed, result.error)
"""
    installed = "dpkg-query --show --showformat='${Package}\\n'"
    before = set(lab.ssh("new1", installed).split())
    try:
        with lab.only_through_proxy() as proxy:
            proxies = want(http_proxy=planted.with_login(proxy)).proxies
            said = node_code(lab, "new1", script.format(proxies=proxies))
    finally:
        added = set(lab.ssh("new1", installed).split()) - before
        lab.ssh("new1", f"rm -r /run/_node; apt-get purge --yes {' '.join(added)}")
    assert "ipvsadm" in added
    assert said.split()[:3] == ["True", "False", "False"]
    assert "no-such-package cannot be installed" in said and MARK not in said
