"""What the checks before an upgrade find. Each check has a name, by which an operator can waive it."""

import enum
from dataclasses import dataclass

from ...module_utils._node.smoke import WAIVERS, Smoke
from .._common import choice, strings


class Check(enum.Enum):
    RELEASE = "release"
    IMAGES = "images"
    DISK = "disk"
    REMOVED_APIS = "removed-apis"
    FLAGS = "flags"
    RUNTIME = "runtime"
    CGROUPS = "cgroups"
    UNKNOWN_RELEASE = "unknown-release"
    ETCD_ALARM = "etcd-alarm"
    ETCD_HEALTH = "etcd-health"
    ETCD_SPACE = "etcd-space"
    ADMIN_CONF = "admin-conf"
    PLACEMENT = "placement"
    WEBHOOKS = "webhooks"
    EVICTION = "eviction"
    SERVING_NAMES = "serving-names"
    ENCRYPTION_KEYS = "encryption-keys"
    POD_SECURITY = "pod-security"
    REPOSITORIES = "repositories"
    UNREPLACED_PODS = "unreplaced-pods"


@dataclass(frozen=True)
class Finding:
    check: Check
    message: str  # The cause, and then the way out.
    refuses: bool = False  # Only what is certain to fail does.
    of_cluster: bool = False  # Then it does not matter which host came upon it.
    waived: bool = False

    @property
    def severity(self) -> str:
        if self.waived:
            return "waived"
        return "refusal" if self.refuses else "warning"

    @property
    def refusal(self) -> str:
        return f"{self.message} (To go on regardless: -e {WAIVERS}={self.check.value})"


def parse_waivers(value: object) -> frozenset[Check | Smoke]:
    by_name: dict[str, Check | Smoke] = {check.value: check for check in (*Check, *Smoke)}
    one_of = choice(*by_name)
    return frozenset(by_name[one_of(name.replace("_", "-"))] for name in strings(value))
