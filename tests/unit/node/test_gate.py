import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.gate import RunGate


def test_a_gate_is_a_shell_script_that_knows_its_node_and_is_on_no_command_line():
    script = 'read -r nothing\necho "$SLOTWISE_NODE"\ngrep -c SLOTWISE /proc/$$/cmdline\nexit 3'
    assert RunGate(script, "w1").run().values == {"status": 3, "output": ["w1", "0"]}


@pytest.mark.parametrize(
    "command", ["echo refused sw0rdfish1", "echo refused -u me:swordfish", "echo refused TOKEN=fish"]
)
def test_what_a_gate_prints_is_shown_without_the_secrets_of_its_command(command):
    (line,) = RunGate(command, "w1").run().values["output"]
    assert line.startswith("refused ")
    assert "fish" not in line
