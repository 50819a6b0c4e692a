"""Under the RBAC roles of the last release, a drain is refused before it touches anything."""

import pytest

from tests.api.slots import nodes
from tools.lab import wait_for
from tools.lab.shell import CHECKOUT
from tools.local.harness import mark

REFUSAL = (
    "may not list mutatingwebhookconfigurations, list validatingwebhookconfigurations, get services, list namespaces, "
    "list endpointslices, get replicasets, get statefulsets, get replicationcontrollers, list events. Apply rbac/"
)


def user_under(api, release, prefix):
    """A user in that release's maintenance group. The roles get other names, since the API server is shared."""
    for name in ("strategy", "maintenance"):
        text = (release / f"rbac/{name}.yml").read_text()
        api.kubectl("apply", "--filename=-", stdin=text.replace("slotwise:", f"{prefix}:"))
    group = f"{prefix}:maintenance"
    wait_for("the role", lambda: "pods" in api.kubectl("auth", "can-i", "--list", "--as=ana", f"--as-group={group}"))
    return api.kubeconfig_for(prefix, groups=[group])


def drain_play(kubeconfig):
    return {"hosts": "all", "gather_facts": False, "tasks": [{"slotwise.kube.drain": {"kubeconfig": str(kubeconfig)}}]}


def test_the_strategy_refuses_before_the_first_host(api, world, project, roll, last_release):
    project.inventory(dict.fromkeys(nodes(world, 1)))
    run = project.run(roll([mark()], drains=True, kubeconfig=user_under(api, last_release, "released")), status=2)
    assert REFUSAL in run.output
    assert project.started() == []


@pytest.mark.parametrize("arguments", [[], ["--check"]])
def test_a_drain_under_another_strategy_refuses_before_the_cordon(api, world, project, last_release, arguments):
    node = world.node()
    world.pod("web-a", node)
    before = world.get(node)
    project.inventory({node: {}})
    run = project.run(drain_play(user_under(api, last_release, "released")), *arguments, status=2)
    assert REFUSAL in run.output
    assert (world.get(node), world.names()) == (before, ["web-a"])


def test_todays_roles_are_enough(api, world, project):
    node = world.node()
    world.pod("web-a", node)
    project.inventory({node: {}})
    project.run(drain_play(user_under(api, CHECKOUT, "today")))
    assert (world.cordoned(node), world.names()) == (True, [])
