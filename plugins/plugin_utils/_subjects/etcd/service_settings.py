"""The settings of an etcd on hosts, in the environment file of its service."""

from ....module_utils._node.system import envfile
from ....module_utils._node.system.files import Write
from ..._common import names
from ..._plan import Cluster, Draft, Host, Level, Role
from ..._plan.components import etcd_hosts, etcd_settings
from ..._plan.owned_values import Key, OwnedValues, converge

_QUOTA: Key = ("variable", etcd_settings.variable_of("quota-backend-bytes"))


def compare(host: Host, cluster: Cluster, draft: Draft) -> list[Write]:
    """Adds the settings that differ to the draft, and returns what the member's restart has to write."""
    given = etcd_settings.given_names(host)
    owned = OwnedValues.on(host, "etcd")
    is_elsewhere = Role.ETCD not in host.roles and cluster.etcd_in_inventory
    if not cluster.external_etcd or is_elsewhere or not (given or owned.entries):
        return []
    service = etcd_hosts.service(host)
    if service is None or service.obstacle or not service.environment_file:
        draft.add(not_compared=given)
        return []
    member = etcd_hosts.member(host, cluster)
    if member is None or member.learner:
        return []

    text = service.files[service.environment_file]
    running: dict[Key, str] = {("variable", name): value for name, value in envfile.parse(text).items()}
    original = {etcd_settings.flag_of(key[1]): value for key, value in owned.original(running).items()}
    options = etcd_settings.wanted(host, cluster, {flag: value for flag, value in original.items() if flag})
    variables = {etcd_settings.variable_of(flag): value for flag, value in options.items()}
    variables |= etcd_settings.other_variables(host)
    wanted: dict[Key, str] = {("variable", name): value for name, value in variables.items()}

    unknown = etcd_settings.unknown(host)
    convergence = converge(running, owned, wanted, _same, stays=lambda _key: bool(unknown))
    if kept := [key[1] for key in convergence.after.entries if key not in wanted]:
        draft.note(f"etcd keeps {names(kept)}, which we set, since {names(unknown)} cannot be templated")
    if _QUOTA in convergence.changes:
        etcd_settings.check_quota(cluster, convergence.changes[_QUOTA])

    for key, new in convergence.changes.items():
        shown = convergence.show(key, "unset" if new is None else new)
        draft.differs("etcd_setting", Level.RESTART, f"etcd {key[1]}", running.get(key, "unset"), shown, exact=new)
        text = envfile.unassign(text, key[1]) if new is None else envfile.assign(text, key[1], new)
    return convergence.recorded("etcd", [Write(service.environment_file, text)]) if convergence.changes else []


def _same(_key: Key, wanted: str | None, running: str | None) -> bool:
    """Kubespray writes a boolean as Python does."""
    return wanted == running or (wanted in ("true", "false") and wanted == str(running).lower())
