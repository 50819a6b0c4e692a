"""An etcd client certificate from request to installation, by the real openssl."""

from contextlib import contextmanager

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd import etcd_client
from tools.lab import pki
from tools.lab.shell import write


@pytest.fixture(autouse=True)
def scratch_needs_no_root(tmp_path, monkeypatch):
    @contextmanager
    def scratch(**contents):
        for name, content in contents.items():
            write(tmp_path / "scratch" / name, content)
        yield tmp_path / "scratch"

    monkeypatch.setattr(etcd_client.InstallCertificate, "directory", str(tmp_path / "undo"))
    monkeypatch.setattr(etcd_client.files, "scratch", scratch)


def install(directory, signer, trusted):
    ca, ca_key = write(directory / "signer", signer.certificate_pem), write(directory / "signer.key", signer.key_pem)
    certificate, key = str(directory / "node.pem"), str(directory / "node-key.pem")
    request = etcd_client.CreateSigningRequest(key, "etcd-node-w1", 2048).run().values
    signed = etcd_client.SignCertificate(str(ca), str(ca_key), 30).with_values(request).run().values
    task = etcd_client.InstallCertificate([], certificate, key, str(directory / "ca.pem"), trusted.certificate_pem, [])
    task.with_values(signed).run()
    return signed["certificate"]


def test_an_intermediate_ca_is_enough_to_verify_a_certificate(tmp_path):
    ca = pki.issue("etcd", pki.issue("root"), intermediate=True)
    assert install(tmp_path, ca, ca) == (tmp_path / "node.pem").read_text()


def test_a_certificate_of_another_ca_is_not_installed(tmp_path):
    with pytest.raises(NodeError, match="openssl"):
        install(tmp_path, pki.issue("other"), pki.issue("etcd"))
    assert not (tmp_path / "node.pem").exists()
