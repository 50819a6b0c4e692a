"""The commands of the README and the manual, as they are written, with the sample inventory."""

import re
import shlex

import pytest
import yaml

from tools.lab import releases
from tools.lab.inspection import configz
from tools.lab.shell import CHECKOUT

pytestmark = pytest.mark.long


def test_the_sample_inventory_converges(lab):
    sample, ours = (
        yaml.safe_load((CHECKOUT / "docs/inventory.yml").read_text()),
        yaml.safe_load(lab.inventory.path.read_text()),
    )
    sample["all"]["vars"] |= ours["all"]["vars"] | {"kube_version": releases.OLD}
    for group in sample.values():
        for host, variables in group.get("hosts", {}).items():
            variables["ansible_host"] = lab.address(host)
    lab.inventory.path.write_text(yaml.safe_dump(sample))
    assert "its services run" in lab.playbook("upgrade").output
    assert configz(lab, "w3")["imageGCLowThresholdPercent"] == 70
    assert "node-role.kubernetes.io/web" in lab.nodes()["w1"]["metadata"]["labels"]
    lab.reset_inventory()
    lab.playbook("upgrade")


@pytest.mark.parametrize(
    "page", ["README.md", "docs/scaling.md", "docs/upgrading.md", "docs/changes.md", "docs/reviewing.md"]
)
def test_each_command_works_in_check_mode(lab, page, tmp_path):
    lab.inventory.add("w4", ansible_host=lab.address("new1"))
    commands = set(
        re.findall(r"ansible-playbook slotwise\.kube\.(\w+) -i inventory([^`\n]*)", (CHECKOUT / page).read_text())
    )
    assert commands
    for name, arguments in sorted(commands):
        words = shlex.split(arguments.replace("w5", "w2"), comments=True)
        if name == "patch":
            # These hosts have no repository of security updates. test_patch.py has hosts that do.
            words += ["-e", "slotwise_os_updates=all"]
        run = lab.playbook(CHECKOUT / f"playbooks/{name}.yml", *words, "--check", cwd=tmp_path, check=False)
        assert run.returncode == (2 if "fail_on_drift" in arguments else 0), run.output
        assert ("differs from the inventory" in run.output) is ("fail_on_drift" in arguments)
