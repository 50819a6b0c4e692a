"""Questions that only a release's own programs can answer. A proposal stays pure: it asks, and is made again."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...module_utils._node.dry_run import DryRun
from . import Draft, Host, Refusal, Trait
from .proposal import Question


@dataclass(frozen=True)
class CommandOutput:
    """What one command of a dry run gave."""

    status: int
    stdout: str
    stderr: str
    written: dict[str, str]  # The YAML files that it left, by their names without the ending.

    @property
    def complaint(self) -> str:
        lines = [line for line in self.stderr.splitlines() if line.strip()]
        marked = [line for line in lines if re.match(r"panic: |[Ee]rror|[EF]\d{4} |flag provided", line)]
        plain = [line for line in lines if "--v=5" not in line]
        if marked:
            line = marked[0]
        elif plain:
            line = plain[-1]
        else:
            line = f"it exits with status {self.status}"

        error = re.search(r'\berr="(.*)"', line)
        message = error[1].replace('\\"', '"') if error else line.removeprefix("panic: ")
        return message.partition(", path: &TypeMeta")[0].rstrip(".")[:400]


def ask(
    host: Host, draft: Draft, dry_run: DryRun, subject: str, *, required: bool = True
) -> list[CommandOutput] | None:
    """Returns the dry run's outputs, or None if they cannot be had, or not yet. Hosts that are alike share one."""
    key = _key(host, dry_run)
    outcome = host.answers.get(key)
    if outcome is None:
        draft.add(questions={key: Question(host.name, dry_run, for_all_alike=True)})
    elif "results" in outcome:
        return [CommandOutput(**result) for result in outcome["results"]]
    elif not host.staged:
        draft.share(Trait.AWAITS_STAGING)
        draft.note(
            f"not compared yet: {subject} ({outcome['unavailable']}); the run does so before it disrupts anything"
        )
    elif required:
        raise Refusal(f"It cannot be checked for {subject}: {outcome['unavailable']}. Fix that, and run again.")
    else:
        draft.note(f"not compared: {subject} ({outcome['unavailable']})")
    return None


def is_unavailable(host: Host, dry_run: DryRun) -> bool:
    return host.staged and could_not_run(host.answers.get(_key(host, dry_run), {}))


def could_not_run(answer: Mapping[str, Any]) -> bool:
    return "unavailable" in answer


def _key(host: Host, dry_run: DryRun) -> str:
    question = [asdict(replace(dry_run, image="")), host.seen.arch, host.seen.cgroup_v2]
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()[:32]
