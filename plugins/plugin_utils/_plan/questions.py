"""What few plans need to know of a host, so that observing leaves it out. A proposal asks, and is made again."""

import hashlib
from collections.abc import Mapping
from typing import Any

from ...module_utils._node import codec
from ...module_utils._node.protocol import NodeTask
from . import Draft, Host
from .proposal import Question


def ask(host: Host, draft: Draft, task: NodeTask, of: Host | None = None) -> Mapping[str, Any] | None:
    """The values of a task that changes nothing, run on `of` or else on the host. None if it has yet to run."""
    question = Question((of or host).name, task)
    key = _key(question)
    if key not in host.answers:
        draft.add(questions={key: question})
    return host.answers.get(key)


def ask_once(
    host: Host, draft: Draft, task: NodeTask, of: Host | None = None, *, on_controller: bool = False
) -> Mapping[str, Any] | None:
    """As `ask`, where all hosts that have the same question share one answer."""
    key = _key([task, on_controller])
    if key not in host.answers:
        draft.add(questions={key: Question((of or host).name, task, for_all_alike=True, on_controller=on_controller)})
    return host.answers.get(key)


def _key(question: object) -> str:
    return hashlib.sha256(codec.dumps(question).encode()).hexdigest()[:32]
