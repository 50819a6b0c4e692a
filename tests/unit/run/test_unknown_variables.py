"""Names with our prefix that we do not have."""

import re

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain_options
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner import options
from ansible_collections.slotwise.kube.plugins.plugin_utils._run import observing
from tools.lab.shell import CHECKOUT


def read(*extra, **variables):
    return observing.read_variables("w1", ["kube_node"], variables.get, variables, None, extra)


def test_one_is_refused_if_it_came_with_extra_vars_and_is_otherwise_named():
    (problem,) = read("slotwise_dry_run", slotwise_dry_run=True).problems
    assert problem.startswith("slotwise_dry_run is not a variable of slotwise.kube.")
    in_inventory = read(slotwise_dry_run=True)
    assert (in_inventory.problems, in_inventory.not_compared) == ((), ("slotwise_dry_run",))


def test_a_near_miss_is_reported_once_with_the_name_that_was_meant():
    (problem,) = read("slotwise_rebot", slotwise_rebot=True).problems
    assert "did you mean slotwise_reboot?" in problem


def test_every_name_in_the_playbooks_and_roles_is_known():
    files = [*CHECKOUT.glob("playbooks/*.yml"), *CHECKOUT.glob("roles/*/*/*.yml")]
    used = {name for file in files for name in re.findall(r"\bslotwise_[a-z_]*[a-z]\b", file.read_text())}
    assert len(used) > 40
    assert options.unknown_names(sorted(used), drain_options.VARIABLES) == []
