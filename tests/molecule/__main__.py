"""Run molecule on one lab that all scenarios share: `python -m tests.molecule test --all`."""

import os
import subprocess
import sys
from pathlib import Path

from tools.lab import Lab, LabError, Shape, releases
from tools.lab.playbook import environment
from tools.lab.shell import CHECKOUT

HERE = Path(__file__).parent


def molecule(lab):
    lab.reset_inventory()
    variables = environment(
        {
            "MOLECULE_GLOB": f"{HERE}/*/molecule.yml",
            "ANSIBLE_HOME": str(lab.directory / "ansible"),
            "PYTHONPATH": str(CHECKOUT),
            "SLOTWISE_LAB": lab.name,
            "LAB_DIRECTORY": str(lab.directory),
            "LAB_KUBECTL": f"{releases.binaries(releases.NEW) / 'kubectl'} --kubeconfig {lab.kubeconfig}",
        }
    )
    command = lab.inside("molecule", "--base-config", HERE / "config.yml", *sys.argv[1:])
    return subprocess.run(command, cwd=CHECKOUT, env=variables).returncode


def main():
    if name := os.environ.get("SLOTWISE_LAB"):
        return molecule(Lab(name))
    with Lab.up(f"molecule-{os.getpid()}", Shape(workers=3, spares=3)) as lab:
        return molecule(lab)


try:
    sys.exit(main())
except LabError as error:
    sys.exit(f"lab: {error}")
