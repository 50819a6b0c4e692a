"""Events on Nodes, so that `kubectl describe node` tells the story of a rollout."""

import contextlib
import getpass
import socket

from .._common import redact
from .client import USER_AGENT, ApiError, Client
from .records import timestamp

# Where Kubernetes keeps the Events of objects that have no namespace.
EVENTS = "/api/v1/namespaces/default/events"


def operator() -> str:
    """Returns who is at work, as user@host, for people to read."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        # An execution environment may run under a user id that has no name.
        user = "ansible"
    return f"{user}@{socket.gethostname()}"


def emit(client: Client, node: str, reason: str, message: str, warning: bool = False) -> None:
    """Posts an Event, in one attempt. A lost Event is no reason to hold up or fail the work that it describes."""
    now = timestamp()
    event = {
        "metadata": {"generateName": f"{node[:200].rstrip('.-')}.slotwise-"},
        # The kubelet gives the name as the uid, and that is what kubectl searches for.
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": redact(message)[:1000],
        "source": {"component": USER_AGENT},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with contextlib.suppress(ApiError):
        client.patient(0).post(EVENTS, event)
