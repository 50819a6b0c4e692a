"""The variables that say what is rotated, and how far."""

import enum
from dataclasses import dataclass

from ..._common import boolean, choice, strings, text, variable

ROTATE = "slotwise_rotate"
KEEP_OLD = "slotwise_rotate_keep_old"
TAKE_BACK = "slotwise_rotate_back"
KUBECONFIG_FILE = "slotwise_kubeconfig_file"


class Thing(enum.Enum):
    """What can be rotated."""

    CA = "ca"
    ETCD_CA = "etcd_ca"
    FRONT_PROXY_CA = "front_proxy_ca"
    SERVICE_ACCOUNT_KEY = "service_account_key"
    ENCRYPTION_KEY = "encryption_key"


AUTHORITIES = (Thing.CA, Thing.ETCD_CA, Thing.FRONT_PROXY_CA)


def _things(value: object) -> tuple[Thing, ...]:
    one_of = choice(*(thing.value for thing in Thing))
    words = [word for item in strings(value) for word in item.split()]
    named = {Thing(one_of(word.replace("-", "_"))) for word in words}
    return tuple(thing for thing in Thing if thing in named)


@dataclass(frozen=True)
class RotateOptions:
    things: tuple[Thing, ...] = variable(ROTATE, _things, ())
    keeps_old: bool = variable(KEEP_OLD, boolean, default=False)
    takes_back: bool = variable(TAKE_BACK, boolean, default=False)
    kubeconfig_file: str = variable(KUBECONFIG_FILE, text, "")
