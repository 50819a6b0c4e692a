"""A real Kubernetes cluster on this machine."""

import argparse
import json
import os
import sys
import time
from dataclasses import fields

from . import marks, releases
from .lab import Lab, build_cache
from .playbook import environment
from .shape import FLAVOURS, Kind, Shape
from .shell import LabError
from .state import LABS


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python -m tools.lab", description=__doc__)
    commands = top.add_subparsers(dest="action", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose)
        default = os.environ.get("SLOTWISE_LAB", "default")
        sub.add_argument("--name", default=default, help="which lab (default: $SLOTWISE_LAB, else %(default)s)")
        return sub

    up = command("up", "build a cluster; spare and bare hosts are in its inventory, but not joined")
    up.add_argument("--control-planes", type=int, default=1)
    up.add_argument("--workers", type=int, default=2)
    up.add_argument("--spares", type=int, default=0, help="hosts with containerd, but no Kubernetes")
    up.add_argument("--bare", type=int, default=0, help="hosts with only sshd and Python")
    up.add_argument("--virtual", type=int, default=0, help="bare hosts with a kernel of their own, under QEMU")
    up.add_argument("--version", choices=(*releases.EARLIER, *releases.VERSIONS), default=releases.OLD)
    up.add_argument("--flavour", choices=FLAVOURS, default=FLAVOURS[0])
    up.add_argument("--balancer", action="store_true", help="put haproxy before a single control plane, too")
    up.add_argument("--calico-etcd", action="store_true", help="kubespray: give nodes the files of Calico on etcd")
    up.add_argument("--local-haproxy", action="store_true", help="kubespray: haproxy on each worker, and not nginx")
    up.add_argument("--vip", action="store_true", help="a static pod on the control planes holds the API's address")
    up.add_argument("--containerd-2", action="store_true", help="containerd 2, with a configuration of version 3")
    up.add_argument("--coredns", action="store_true", help="run CoreDNS")
    command("down", "remove a lab")
    run = command("run", "run a command on the lab's network, with its inventory, kubeconfig and kubectl")
    run.add_argument("command", nargs=argparse.REMAINDER)
    ssh = command("ssh", "log in to a host")
    ssh.add_argument("host")
    ssh.add_argument("command", nargs=argparse.REMAINDER)
    for action, purpose in {
        "start": "power a host on",
        "stop": "pull a host's plug",
        "reboot": "reboot a host",
    }.items():
        command(action, purpose).add_argument("host")
    workload = command("workload", "start a Deployment whose budget allows one disruption")
    workload.add_argument("app")
    workload.add_argument("--replicas", type=int, default=3)
    workload.add_argument("--start-seconds", type=int, default=0, help="how long a pod takes to become Ready")
    workload.add_argument("--nodes", nargs="+", default=(), help="keep the pods on these Nodes")
    command("settle", "wait until all Nodes and pods are Ready")
    command("mark", "remember what runs and what is on disk")
    command("since-mark", "print, as JSON, what was contacted, changed, written and evicted since the mark")
    commands.add_parser("list", help="name the labs that are up")
    commands.add_parser("build", help="fill the cache")
    return top


def up(options: argparse.Namespace) -> None:
    started = time.monotonic()
    shape = Shape(**{field.name: getattr(options, field.name) for field in fields(Shape)})
    lab = Lab.up(options.name, shape, keep=True)
    for host in shape.hosts(Kind.SPARE, Kind.BARE, Kind.VIRTUAL):
        lab.inventory.add(host.name)
    name = "" if lab.name == "default" else f" --name {lab.name}"
    python = os.path.relpath(sys.executable)
    print(f"Up in {time.monotonic() - started:.0f}s: {', '.join(host.name for host in shape.hosts())}")
    print(f"Inventory: {lab.inventory}\nTry:")
    for example in ("kubectl get nodes", "ansible-playbook playbooks/plan.yml"):
        print(f"  {python} -m tools.lab run{name} {example}")


def execute(lab: Lab, command: list[str]) -> None:
    variables = environment({"KUBECONFIG": str(lab.kubeconfig)})
    variables |= {name: value for name, value in os.environ.items() if name.startswith("ANSIBLE_")}
    line = lab.inside(*(command[1:] if command[:1] == ["--"] else command))
    variables.setdefault("ANSIBLE_INVENTORY", str(lab.inventory))
    variables["PATH"] = f"{releases.binaries(releases.NEW)}:{variables['PATH']}"
    os.execvpe(line[0], line, variables)


def main() -> None:
    options = parser().parse_args()
    match options.action:
        case "up":
            up(options)
        case "down":
            Lab(options.name).down()
        case "run":
            execute(Lab(options.name), options.command)
        case "ssh":
            lab = Lab(options.name)
            execute(lab, ["ssh", "-F", str(lab.ssh_config), lab.shape.host(options.host).name, *options.command])
        case "start" | "stop" | "reboot":
            getattr(Lab(options.name), options.action)(options.host)
        case "workload":
            settings = {name: getattr(options, name) for name in ("replicas", "start_seconds", "nodes")}
            Lab(options.name).workload(options.app, **settings)
        case "settle":
            Lab(options.name).settle()
        case "mark":
            marks.mark(Lab(options.name))
        case "since-mark":
            print(json.dumps(marks.since_mark(Lab(options.name)), indent=2))
        case "list":
            for directory in sorted(LABS.glob("*")):
                if (lab := Lab(directory.name)).is_up():
                    print(lab.name, lab.shape)
        case "build":
            build_cache()


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"lab: {error}")
