"""Our module on a host is no ordinary one, so each release of ansible-core has to be seen to run it."""

import sys
from pathlib import Path

import pytest

PLUGINS = {"ANSIBLE_ACTION_PLUGINS": str(Path(__file__).with_name("action_plugins"))}


def asking(path, **variables):
    tasks = [{"ask_node": {"path": str(path)}, "register": "answer"}, {"assert": {"that": "not answer.lacks_identity"}}]
    variables = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable, **variables}
    return {"hosts": "all", "gather_facts": False, "vars": variables, "tasks": tasks}


@pytest.mark.parametrize("pipelining", [True, False])
def test_a_request_is_answered_and_the_most_verbose_output_does_not_show_it(project, pipelining):
    project.inventory({"w1": {}})
    config = project.write("encryption.yaml", "providers:\n- identity: {}\n")
    run = project.run(asking(config, ansible_pipelining=pipelining), "-vvvvv", env=PLUGINS)
    assert "module_utils._node" not in run.output
    assert '"request"' not in run.output


def test_a_python_that_is_missing_is_named(project):
    project.inventory({"w1": {}})
    run = project.start(asking("/none", ansible_python_interpreter="/no/python3"), env=PLUGINS).ends(2)
    assert "/no/python3" in run.output
