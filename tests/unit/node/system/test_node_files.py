"""What a node reads from, and writes to, files that people edit."""

import json

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane import kubeadm_upgrade
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import envfile, etcd, kubeconfig

CONFIG = {
    "clusters": [{"cluster": {"server": "https://lb:6443", "tls-server-name": "kubernetes"}}],
    "users": [{"user": {"client-certificate-data": "Y2VydA==", "client-key-data": "a2V5"}}],
}


@pytest.mark.parametrize(
    "text",
    [
        yaml.safe_dump(CONFIG),
        yaml.safe_dump(CONFIG).replace("\n", "\r\n"),
        "# server: https://old\n" + yaml.safe_dump(CONFIG, default_style='"'),
        json.dumps(CONFIG),
    ],
)
def test_a_kubeconfig_is_read_and_repointed_however_it_is_written(text):
    assert (kubeconfig.value(text, "server"), kubeconfig.pem(text, "client-key")) == ("https://lb:6443", "key")
    assert kubeconfig.repointed(text, None, None) == text
    assert yaml.safe_load(kubeconfig.repointed(text, "https://[fd00::1]:6443", "/current.pem")) == {
        "clusters": [{"cluster": {"server": "https://[fd00::1]:6443", "tls-server-name": "kubernetes"}}],
        "users": [{"user": {"client-certificate": "/current.pem", "client-key": "/current.pem"}}],
    }


@pytest.mark.parametrize(
    "text",
    [
        "# kubernetesVersion: v1.30.0\nkubernetesVersion: v1.33.4 # ours\r\nkind: X\n",
        "kubernetesVersion : 'v1.33.4'\n",
        '{"kind": "X", "kubernetesVersion": "v1.33.4"}',
    ],
)
def test_only_the_version_changes_in_kubeadm_config(text):
    assert kubeadm_upgrade.with_version(text, "1.34.3") == text.replace("v1.33.4", "v1.34.3")


def test_a_unit_is_read_as_systemd_will_read_it():
    unit = "[Unit]\nExecStart=/no\n[Service]\nExecStart=/bin/kubelet\nEnvironment=A=1\n"
    drop_in = "[Service]\r\n;Environment=B=2\r\nExecStart=\r\nExecStart = /bin/kubelet \\\r\n# why\r\n  $A\r\n"
    service = envfile.service([unit, drop_in])
    assert ([line.split() for line in service["ExecStart"]], service["Environment"]) == (
        [["/bin/kubelet", "$A"]],
        ["A=1"],
    )


@pytest.mark.parametrize(
    ("healthy", "ill"), [("111", []), ("110", ["cp2"]), ("011", []), ("01", ["cp0"]), ("10", ["cp1"]), ("0", ["cp0"])]
)
def test_the_first_member_is_stopped_only_if_the_others_are_healthy_and_with_fewer_than_three_itself_too(healthy, ill):
    members = [
        etcd.Member(str(n), f"cp{n}", None, [f"https://10.0.0.{n}:2380"], state == "1")
        for n, state in enumerate(healthy)
    ]
    assert etcd.blocking_members(members, ["10.0.0.0"]) == ill
