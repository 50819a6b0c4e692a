"""The scan's view of Ansible, with Ansible's real loader and without a play."""

from types import SimpleNamespace

from ansible.parsing.dataloader import DataLoader
from ansible.parsing.vault import VaultSecret

from ansible_collections.slotwise.kube.plugins.plugin_utils._ansible.task_file_context import TaskFileContext

VAULT_SECRET = VaultSecret(b"for the tests")


class HostVars(dict):
    raw_get = dict.get


def context(directory, variables, host="w1", hostvars=None):
    loader = DataLoader()
    loader.set_basedir(f"{directory}/playbooks")
    loader.set_vault_secrets([("default", VAULT_SECRET)])
    task_vars = {"inventory_dir": str(directory), "hostvars": HostVars(hostvars or {}), "groups": {}, **variables}
    found = TaskFileContext(SimpleNamespace(_loader=loader, host=host, task_vars=task_vars))
    found.roles_path = [f"{directory}/roles"]
    return found
