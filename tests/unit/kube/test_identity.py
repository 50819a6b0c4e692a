import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.errors import InputError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.identity import (
    Ambiguous,
    Identity,
    Inventory,
    Nodes,
    short_name,
)

NODES = Nodes(
    {
        "w1": ["10.0.0.1", "203.0.113.9"],
        "w2.example.com": ["10.0.0.2", "203.0.113.9"],
        "w3.east": ["10.0.0.3"],
        "w3.west": ["fd00::3"],
        "w4": [],
        "w4.east": [],
        "10.0.1.5": [],
        "local": ["127.0.0.1"],
    }
)


def at(host, *addresses):
    return Identity(host, addresses=addresses)


@pytest.mark.parametrize(
    ("identity", "node"),
    [
        (at("W1"), "w1"),
        (at("w1.Example.com"), "w1"),
        (at("w2"), "w2.example.com"),
        (at("w2.example.com."), "w2.example.com"),
        (at("w2.example.org"), None),
        (at("w4"), "w4"),
        (at("w4.east"), "w4.east"),
        (at("alias", "10.0.0.2"), "w2.example.com"),
        (at("alias", "W1"), "w1"),
        (at("10.0.0.1"), "w1"),
        (at("10.0.1.5"), "10.0.1.5"),
        (at("10.9.9.9"), None),
        (at("10"), None),
        (at("w3", "[FD00:0:0::0003]"), "w3.west"),
        (at("w1", "203.0.113.9"), "w1"),
        (at("w2", "203.0.113.9"), "w2.example.com"),
        (at("w1", "127.0.0.1"), "w1"),
        (Identity("w1", override="w2"), "w2.example.com"),
        (Identity("w1", override="new"), None),
        (Identity("w1", stated="w4", addresses=("10.0.0.2",)), "w4"),
        (Identity("w1", stated="w2"), None),
    ],
)
def test_host_is_found_by_name_address_or_short_name(identity, node):
    assert NODES.find(identity) == node


@pytest.mark.parametrize(
    ("identity", "candidates"),
    [
        (at("w3"), ("w3.east", "w3.west")),
        (at("w1", "10.0.0.3"), ("w1", "w3.east")),
        (at("w1.example.com", "10.0.0.3"), ("w1", "w3.east")),
        (at("alias", "10.0.0.1", "10.0.0.3"), ("w1", "w3.east")),
        (at("alias", "203.0.113.9"), ("w1", "w2.example.com")),
    ],
)
def test_evidence_for_several_nodes_is_refused(identity, candidates):
    with pytest.raises(Ambiguous, match="Set rolling_slots_node_name") as refusal:
        NODES.find(identity)
    assert refusal.value.candidates == candidates and all(node in str(refusal.value) for node in candidates)


@pytest.mark.parametrize("rival", [at("w1"), at("w1.b", "10.0.0.1"), Identity("w1.b", stated="w1")])
def test_short_name_is_lost_to_a_rival_with_better_evidence(rival):
    assert NODES.find(at("w1.a"), [rival]) is None
    assert NODES.find(at("w1.a", "10.0.0.3"), [rival]) == "w3.east"
    assert NODES.find(rival, [at("w1.a")]) == "w1"


def test_short_name_that_a_rival_shares_is_refused_unless_the_rival_is_another_node():
    with pytest.raises(Ambiguous, match=r"w1\.b of the inventory"):
        NODES.find(at("w1.a"), [at("w1.b")])
    assert NODES.find(at("w4.west"), [at("w4.east")]) == "w4"
    assert NODES.find(at("w1.a"), [Identity("w1.b", stated="other"), at("w1.a")]) == "w1"


def test_rivals_share_a_short_name_and_addresses_have_none():
    inventory = Inventory(["w1.a", "W1", "w1.b", "w10", "10.0.0.2", "10"], Identity)
    assert inventory.sharing(short_name("w1.a")) == ["w1.a", "W1", "w1.b"]
    assert inventory.sharing(short_name("10.0.0.1")) == []


def test_gateway_and_addresses_that_cannot_be_templated_are_no_evidence():
    def read(**variables):
        def lookup(name):
            if variables.get(name) == "{{":
                raise InputError(f"{name} cannot be templated")
            return variables.get(name)

        return Identity.read("W1", lookup)

    assert read(ansible_host="a", ansible_port="22", ip="{{", ip6="b").addresses == ("a", "b")
    assert read(ansible_host="a", ansible_port=2201, access_ip="b").addresses == ("b",)
    assert read(ansible_host="a", ansible_port="{{").addresses == ()
    assert read(rolling_slots_node_name="", kube_override_hostname="X").default == "x"
    assert read(rolling_slots_node_name="N", kube_override_hostname="X").stated == "n"
    with pytest.raises(InputError, match="kube_override_hostname"):
        read(kube_override_hostname="{{")


HOSTS = {each.host: each for each in (at("Db.example.com", "10.0.0.3"), at("w4", "10.0.0.1"), at("w1.a"), at("w1"))}


@pytest.mark.parametrize(
    ("typed", "node"),
    [
        ("db.EXAMPLE.com", "w3.east"),
        ("db", "w3.east"),
        ("10.0.0.3", "w3.east"),
        ("W2", "w2.example.com"),
        ("w4", "w4"),
        ("w1.a", "w1.a"),
        ("Unknown", "unknown"),
    ],
)
def test_operator_may_name_a_host_or_a_node(typed, node):
    assert Inventory(HOSTS, HOSTS.get).node_called(typed, NODES) == node


def test_operators_name_for_several_nodes_is_refused():
    with pytest.raises(Ambiguous, match=r"w3\.east, w3\.west\. Give the full name"):
        Inventory(HOSTS, HOSTS.get).node_called("w3", NODES)
