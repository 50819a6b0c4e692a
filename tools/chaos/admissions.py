"""Competing ansible-playbook processes on one real API server, judged from its audit log.

Every fourth controller uses acquire and release. Every other one reaches the API through a proxy that answers some
requests for Leases with 429 and loses the replies to others. The seed fixes hosts, groups and durations, not timing.
"""

import argparse
import json
import math
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tools.lab import audit
from tools.lab.apiserver import Api
from tools.lab.audit import Json
from tools.local.faulty_proxy import FaultyProxy
from tools.local.harness import Project, Yaml, play

from . import checker

WINDOW, GROUP_LIMITS, NODES = 5, {"db": 1, "web": 2, "zone": 3}, 40
HOSTS_PER_PLAY = 25
BYSTANDERS = 100
"""With so many more Nodes, admission goes by watches alone."""
_ENVIRONMENT = {"ANSIBLE_ACTION_PLUGINS": str(Path(__file__).with_name("action_plugins"))}
# At the default of a millisecond, a host_pinned controller whose hosts only wait takes a quarter of a core.
_CONFIG = "[defaults]\nforks = 20\ninternal_poll_interval = 0.02\n"


def campaign(
    api: Api, directory: Path, seed: int, controllers: int, plays: int, hosts_per_play: int, bystanders: int = 0
) -> tuple[tuple[list[Json], checker.Limits, checker.Turns], Counter[str]]:
    """Returns the arguments of `checker.violations`, and the faults that were injected."""
    chance, began = random.Random(seed), audit.now()
    nodes = [f"chaos{seed}-{number}" for number in range(NODES)]
    groups = {group: chance.sample(nodes, NODES * most // 8) for group, most in GROUP_LIMITS.items()}
    names = [*nodes, *(f"bystander{seed}-{number}" for number in range(bystanders))]
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    objects = [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "status": ready} for node in names]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    expected, proxies = checker.Turns(), []

    def fault(_method: str, path: str) -> str | None:
        return random.choices(["429", "lose the reply", None], [1, 1, 98])[0] if "/leases" in path else None

    with ExitStack() as stack:
        api.kubectl("create", "-f", "-", stdin=listed)
        stack.callback(api.kubectl, "delete", "--wait=false", "-f", "-", stdin=listed)
        project = stack.enter_context(Project(directory))
        project.write("ansible.cfg", _CONFIG)
        project.inventory(
            {node: {"seconds": min(0.05 * chance.paretovariate(1.2), 2)} for node in nodes},
            **{
                group: {"hosts": dict.fromkeys(members), "vars": {"rolling_slots_group_limit": GROUP_LIMITS[group]}}
                for group, members in groups.items()
            },
        )
        for number in range(controllers):
            user = f"controller{number}"
            direct = slots = api.kubeconfig_for(user, groups=["system:masters"])
            if number % 2:
                proxies.append(stack.enter_context(FaultyProxy(api, directory, fault, direct)))
                slots = proxies[-1].kubeconfig
            turns = [chance.sample(nodes, hosts_per_play) for _ in range(plays)]
            expected.update((node, user) for turn in turns for node in turn)
            settings: Yaml = {"stock": number % 4 == 3, "window": WINDOW, "kubeconfig": slots}
            books = [play([{"occupy": {"kubeconfig": direct}}], keywords={"hosts": turn}, **settings) for turn in turns]
            project.start(books, env=_ENVIRONMENT)
        for run in project.runs:
            run.ends(timeout=600 + 300 * plays)
    limits: checker.Limits = {"the window": (nodes, WINDOW)}
    limits |= {group: (groups[group], most) for group, most in GROUP_LIMITS.items()}
    return (api.audit(began), limits, expected), Counter(f for proxy in proxies for f in proxy.faults if f)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.chaos.admissions", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--controllers", type=int, default=8)
    parser.add_argument("--admissions", type=int, default=10_000, help=f"rounded up to {HOSTS_PER_PLAY} a controller")
    arguments, began = parser.parse_args(), time.monotonic()
    plays = math.ceil(arguments.admissions / (arguments.controllers * HOSTS_PER_PLAY))
    with tempfile.TemporaryDirectory() as directory, Api(Path(directory)) as api:
        (events, limits, expected), faults = campaign(
            api, Path(directory), arguments.seed, arguments.controllers, plays, HOSTS_PER_PLAY, BYSTANDERS
        )
    work, found = checker.cordons(events), checker.violations(events, limits, expected)
    claims = sum(lease.node != "the queue" for lease in checker.leases(events)[0])
    print(
        f"{len(work)} admissions by {len({span.user for span in work})} controllers in {time.monotonic() - began:.0f} s"
    )
    print(f"{claims - len(work)} more claims were withdrawn; injected: {dict(faults)}")
    for name, (nodes, most) in limits.items():
        print(f"{name}: limit {most}, peak {checker.peak(work, nodes)}")
    print("\n".join(found) or "No violation.")
    raise SystemExit(bool(found))


if __name__ == "__main__":
    main()
