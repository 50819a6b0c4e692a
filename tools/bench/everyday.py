"""An idle run, one new worker and one kubelet setting, on a lab of 6 nodes.

The setting is then timed by turns there and on a worker as Kubespray leaves it, whose nginx has probes of 10 s.
"""

import yaml

from tools.lab import Lab, Shape
from tools.lab.operations import remove

from .by_hand import join, ping, timed, up
from .figures import Figure


def pad(lab: Lab, size: int) -> None:
    """With hosts that are never contacted."""
    content = yaml.safe_load(lab.inventory.path.read_text())
    content["kube_node"]["hosts"] |= {f"idle{n}": None for n in range(size - len(content["all"]["hosts"]))}
    lab.inventory.path.write_text(yaml.safe_dump(content))


def change_setting(lab: Lab, value: int) -> float:
    return timed(lab.playbook, "upgrade", "--limit=w1", vars={"kubelet_logfiles_max_nr": value})


def with_probes(plain: Lab, kubespray: Lab, repeat: int) -> list[Figure]:
    without = Figure("one kubelet setting, beside a second lab", "s")
    probed = Figure("one kubelet setting, with probes of 10 s", "s", baseline=without, target=1.2)
    for round_ in range(repeat):
        for lab, figure in ((plain, without), (kubespray, probed)):
            lab.settle()
            # This opens the SSH connections.
            ping(lab, "--limit=cp1,w1")
            figure.values.append(change_setting(lab, 100 + round_))
    return [without, probed]


def measure(repeat: int) -> list[Figure]:
    six, one, script = Figure("ping, 6 nodes", "s"), Figure("ping, 1 node", "s"), Figure("join by hand, and ping", "s")
    plan, idle = Figure("idle plan", "s", baseline=six, target=2), Figure("idle upgrade", "s", baseline=six, target=1.6)
    setting = Figure("one kubelet setting", "s", baseline=one, target=5)
    joins = {size: Figure(f"scale, inventory of {size}", "s", baseline=script, target=1.5) for size in (20, 1000)}
    with up(workers=5, spares=1) as lab:
        for round_ in range(repeat):
            lab.reset_inventory()
            lab.inventory.host_vars("w1", kubelet_logfiles_max_nr=10 + round_)
            # This also opens the SSH connections, for both sides alike.
            lab.playbook("upgrade")
            six.values.append(ping(lab))
            plan.values.append(timed(lab.playbook, "plan"))
            idle.values.append(timed(lab.playbook, "upgrade"))
            one.values.append(ping(lab, "--limit=w1"))
            setting.values.append(change_setting(lab, 7))

            lab.inventory.add("new1")
            script.values.append(ping(lab, "--limit=new1") + timed(join, lab, ["new1"]))
            for size, figure in joins.items():
                remove(lab, "new1")
                pad(lab, size)
                with lab.contacts() as contacted:
                    figure.values.append(timed(lab.playbook, "scale", "--limit=new1"))
                assert contacted <= {"new1", "cp1"}
            remove(lab, "new1")

        lab.reset_inventory()
        with Lab.up(f"{lab.name}-kubespray", Shape(flavour="kubespray", workers=1, spares=0)) as kubespray:
            probed = with_probes(lab, kubespray, repeat)
    return [six, plan, idle, one, setting, *probed, script, *joins.values()]
