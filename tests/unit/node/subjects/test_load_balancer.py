import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects import load_balancer
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files


@pytest.mark.parametrize(
    ("config", "port"),
    [
        ("# listen 127.0.0.1:1;\n listen  127.0.0.1:8443;", 8443),
        ("bind 0.0.0.0:1\nbind 127.0.0.1:443", 443),
        ("", 6443),
    ],
)
def test_the_port_is_the_one_in_force_on_loopback(config, port):
    assert load_balancer.port(config) == port


def test_a_balancer_that_stays_down_is_not_said_to_work(root, monkeypatch):
    monkeypatch.setattr(load_balancer, "running", lambda program, port: None)
    config = "/etc/nginx/nginx.conf"
    files.write(config, "old")
    files.write("/etc/kubernetes/manifests/nginx-proxy.yml", "")
    with pytest.raises(NodeError, match="did not help"):
        load_balancer.RestartLoadBalancer([], "nginx", [files.Write(config, "new")], 6443, 0).run()
    assert files.read(config) == "old"
