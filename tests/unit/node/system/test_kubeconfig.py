"""Kubeconfigs as people edit them. Those that only kubectl reads are in tests/api/test_node_kubeconfigs.py."""

import base64
import json

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files, kubeconfig

TEXT = """clusters:
- cluster:
    # certificate-authority: /gone.crt
    certificate-authority: {}
    server: https://lb:6443 # server: https://old
users:
- user: {{client-certificate: "me.pem", 'client-key': me.pem}}
"""


def decoded(text):
    return base64.b64decode(text).decode()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("typed", "path"),
    [
        ("/pki/ca.crt", "/pki/ca.crt"),
        ('"/pki/ca.crt"', "/pki/ca.crt"),
        ("'/pki/ca.crt'  # ours", "/pki/ca.crt"),
        ('"/our pki, #2/ca.crt"', "/our pki, #2/ca.crt"),
        ("/our pki/ca.crt ", "/our pki/ca.crt"),
        ("'/it''s/ca.crt'", "/it's/ca.crt"),
        ('"/cl\\u00e9/ca.crt"', "/cl\u00e9/ca.crt"),
        ('"pki/ca.crt"', "/etc/kubernetes/pki/ca.crt"),
    ],
)
def test_the_files_that_admin_conf_names_are_embedded_however_their_paths_are_typed(root, typed, path, line_end):
    files.write(path, "the CA")
    files.write("/etc/kubernetes/me.pem", "mine")
    files.write(paths.ADMIN_KUBECONFIG, TEXT.format(typed).replace("\n", line_end))
    config = yaml.safe_load(kubeconfig.admin())
    cluster = config["clusters"][0]["cluster"]
    assert cluster.keys() == {"server", "certificate-authority-data"}
    assert (cluster["server"], decoded(cluster["certificate-authority-data"])) == ("https://lb:6443", "the CA")
    assert {key: decoded(data) for key, data in config["users"][0]["user"].items()} == {
        "client-certificate-data": "mine",
        "client-key-data": "mine",
    }


def test_an_admin_conf_in_json_stays_json(root):
    files.write("/ca.crt", "the CA")
    files.write(paths.ADMIN_KUBECONFIG, json.dumps({"clusters": [{"cluster": {"certificate-authority": "/ca.crt"}}]}))
    assert decoded(json.loads(kubeconfig.admin())["clusters"][0]["cluster"]["certificate-authority-data"]) == "the CA"


def test_a_file_that_admin_conf_names_and_that_is_missing_is_an_error_with_its_name(root):
    files.write(paths.ADMIN_KUBECONFIG, TEXT.format('"/lost.crt"'))
    with pytest.raises(NodeError, match=r"admin.conf names /lost.crt, which is missing"):
        kubeconfig.admin()


def test_a_second_cluster_is_never_guessed_at_where_kubectl_fails(programs):
    programs.answer("kubectl config view", 127)
    with pytest.raises(NodeError, match=r"several clusters or users.*Install kubectl on this host"):
        kubeconfig.value("clusters:\n- cluster: {server: a}\n- cluster: {server: b}\n", "server")
