"""A plan as Markdown, for a pull request. All that comes from the cluster or the inventory stands in code blocks."""

import re
from collections.abc import Sequence

from .. import Cluster, Plan, approval
from . import plan_text
from .plan_text import WHOLE, Groups


def markdown(plan: Plan, cluster: Cluster, groups: Groups) -> str:
    header, *rows = plan_text.table(plan, groups)
    table = [
        [cell.capitalize() for cell in header],
        ["---"] * len(header),
        *([_code(row[0]), *row[1:]] for row in rows),
    ]
    parts = [
        "## Plan",
        f"For the cluster whose CA has the key {', '.join(map(_code, approval.identity(cluster))) or 'unknown'}.",
        "\n".join(f"| {' | '.join(row)} |" for row in table),
        *plan_text.verdict(plan),
        *_section("Refused", plan_text.refusals(plan)),
        *_section("Losses", plan_text.losses(plan, WHOLE)),
        *_section("Warnings", plan_text.findings(plan, WHOLE)),
        *_section("Cost", plan_text.cost(plan, WHOLE)),
    ]
    for hosts in plan_text.alike(plan):
        noun = "hosts" if len(hosts) > 1 else "host"
        title = f"{len(hosts)} {noun}: {plan_text.state(hosts[0])}"
        parts += _section(title, [", ".join(host.host for host in hosts), "", *plan_text.entry(hosts, WHOLE)])
    parts += _section("The cluster as a whole", plan_text.of_cluster(plan, WHOLE))
    parts += _section("Ignored variables", plan_text.not_compared(plan, in_full=True))
    return "\n\n".join(parts) + "\n"


def _section(title: str, lines: Sequence[str]) -> list[str]:
    if not lines:
        return []
    body = "\n".join(lines)
    longest_backticks = max(map(len, re.findall("`+", body)), default=0)
    fence = "`" * max(3, longest_backticks + 1)
    return [f"### {title}", f"{fence}text\n{body}\n{fence}"]


def _code(name: str) -> str:
    return f"`{re.sub(r'[`|]', '?', ' '.join(name.split()))}`"
