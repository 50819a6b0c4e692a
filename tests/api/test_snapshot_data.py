"""What is read from the snapshot of a real etcd, as a real API server has filled it."""

import base64
import os

from ansible_collections.slotwise.kube.plugins.module_utils._node.system import etcd_snapshots
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd_gateway import Gateway
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import backup_file

CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


def encoded(text):
    return base64.b64encode(text).decode()


def snapshot(gateway, path):
    etcd_snapshots.save_snapshot(gateway, etcd_snapshots.current_source(gateway), str(path))
    return backup_file.read(path, str(path))


def test_a_snapshot_says_its_revision_whose_data_it_has_and_whether_that_is_a_clusters(api, client, tmp_path):
    gateway = Gateway([api.etcd_url], None, None, None)
    uid = client.get("/api/v1/namespaces/kube-system")["metadata"]["uid"]
    empty = backup_file.data_of(snapshot(gateway, tmp_path / "empty.db"))
    assert (empty.uid, empty.is_empty) == (uid, True)

    # A value that takes many pages.
    gateway.ask("/v3/kv/put", {"key": encoded(b"/ballast"), "value": encoded(os.urandom(100_000))})
    client.post(CONFIG_MAPS, {"metadata": {"name": "kubeadm-config"}})
    try:
        before = etcd_snapshots.current_source(gateway).status.revision
        found = snapshot(gateway, tmp_path / "filled.db")
        after = etcd_snapshots.current_source(gateway).status.revision
    finally:
        client.delete(f"{CONFIG_MAPS}/kubeadm-config")
        gateway.ask("/v3/kv/deleterange", {"key": encoded(b"/ballast")})
    filled = backup_file.data_of(found)
    assert (filled.uid, filled.is_empty) == (uid, False)
    assert empty.revision < before <= filled.revision <= after

    with open(found.path, "r+b") as file:
        file.seek(8192)
        file.write(bytes(found.size - 8192))
    assert backup_file.data_of(found) is None
