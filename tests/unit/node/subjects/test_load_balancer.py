import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects import load_balancer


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


@pytest.mark.parametrize(("wanted", "outcome"), [("new", "does NOT work with them"), ("old", "No file was changed")])
def test_a_balancer_that_stays_down_is_not_said_to_work(tmp_path, monkeypatch, wanted, outcome):
    monkeypatch.setattr(load_balancer, "running", lambda program, port: None)
    config = tmp_path / "nginx.conf"
    config.write_text("old")
    with pytest.raises(NodeError, match=outcome):
        load_balancer.RestartLoadBalancer("nginx", {str(config): wanted}, 6443, 0).run()
    assert config.read_text() == "old"
