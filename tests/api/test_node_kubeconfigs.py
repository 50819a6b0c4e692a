"""The kubeconfigs on a node that take the real kubectl to read."""

import os

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node.system import kubeconfig
from tools.lab import releases

CONTEXT = "current-context: c\ncontexts:\n- {name: c, context: {cluster: ours, user: admin}}\n"
SEVERAL = """clusters:
- {name: another, cluster: {server: "https://another"}}
- {name: ours, cluster: {server: "https://ours", certificate-authority: pki/ca.crt}}
users:
- {name: alice, user: {token: hers}}
- {name: admin, user: {client-key-data: a2V5}}
"""
FOLDED = """clusters:
- name: ours
  cluster:
    server: &url
      https://ours
    certificate-authority: >-
      pki/ca.crt
users:
- name: admin
  user:
    token:
    client-key-data: |-
      a2V5
"""


@pytest.mark.parametrize("text", [CONTEXT + SEVERAL, CONTEXT + FOLDED], ids=["several", "folded"])
def test_the_current_context_is_read_and_repointed(text, monkeypatch):
    monkeypatch.setenv("PATH", str(releases.binaries(releases.OLD)), prepend=os.pathsep)
    assert kubeconfig.value(text, "server") == "https://ours"
    assert kubeconfig.named_file(text, "certificate-authority") == "/etc/kubernetes/pki/ca.crt"
    assert (kubeconfig.pem(text, "client-key"), kubeconfig.value(text, "token")) == ("key", None)
    assert kubeconfig.repointed(text, "https://ours", None) == text
    moved = yaml.safe_load(kubeconfig.repointed(text, "https://new", None))
    assert [entry["cluster"]["server"] for entry in moved["clusters"]] == ["https://new"]
