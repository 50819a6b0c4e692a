"""An idle run, one new worker and one kubelet setting, on a lab of 6 nodes."""

import yaml

from tools.lab import releases, units
from tools.lab.operations import remove

from .by_hand import download, ping, timed, up
from .figures import Figure


def join_by_hand(lab):
    lab.ssh("new1", f"{download(releases.OLD, 'kubeadm', 'kubelet')} && mv kubeadm kubelet /usr/local/bin")
    lab.put("new1", "/etc/systemd/system/kubelet.service", units.kubelet_service("/usr/local/bin"))
    lab.put("new1", "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", units.kubeadm_drop_in("/usr/local/bin"))
    command = lab.ssh("cp1", "kubeadm token create --ttl 15m --print-join-command")
    lab.ssh("new1", f"systemctl enable kubelet && sysctl -w net.ipv4.ip_forward=1 && {command}")
    lab.kubectl("wait", "node/new1", "--for=condition=Ready", "--timeout=120s")


def pad(lab, size):
    """With hosts that are never contacted."""
    content = yaml.safe_load(lab.inventory.path.read_text())
    content["kube_node"]["hosts"] |= {f"idle{n}": None for n in range(size - len(content["all"]["hosts"]))}
    lab.inventory.path.write_text(yaml.safe_dump(content))


def measure(repeat):
    six, one, script = Figure("ping, 6 nodes", "s"), Figure("ping, 1 node", "s"), Figure("join by hand, and ping", "s")
    plan, idle = (Figure(f"idle {name}", "s", baseline=six, target=2) for name in ("plan", "upgrade"))
    setting = Figure("one kubelet setting", "s", baseline=one, target=4)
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
            setting.values.append(timed(lab.playbook, "upgrade", "--limit=w1", vars={"kubelet_logfiles_max_nr": 7}))

            lab.inventory.add("new1")
            script.values.append(ping(lab, "--limit=new1") + timed(join_by_hand, lab))
            for size, figure in joins.items():
                remove(lab, "new1")
                pad(lab, size)
                with lab.contacts() as contacted:
                    figure.values.append(timed(lab.playbook, "scale", "--limit=new1"))
                assert contacted <= {"new1", "cp1"}
            remove(lab, "new1")
    return [six, plan, idle, one, setting, script, *joins.values()]
