"""Decides the course of a rotation for one step of the run, and hands the operator the admin.conf that works by now."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from .._common import LOOPBACK, SlotwiseError, write_private, x509, yaml_text
from .._kube.client import Client, Forbidden
from .._kube.kubeconfig import Context
from .._kube.objects.pods import Pod
from .._operations.rotate import claim, course, extension, pods, published, record
from .._operations.rotate.course import Course, NodePods
from .._operations.rotate.record import Rotation, Stage
from .._operations.rotate.rotate_options import KUBECONFIG_FILE, Thing
from .._plan import Cluster, Goal, Host, PlanInput, Refusal
from .._plan.inventory import groups
from .._planner.planner import members
from .store import Observation, RunStore


def with_course(
    store: RunStore, given: PlanInput, inventory: groups.Groups, seen: Mapping[str, Observation]
) -> PlanInput:
    """Returns `given` unchanged unless the run rotates, or has a CA to extend."""
    hosts = [host for host in given.hosts if host.facts]
    if given.goal is not Goal.ROTATE and not any(map(concerns, hosts)):
        return given

    options = store.options.load()
    nodes = {host.name for host in members(hosts, given.cluster)}
    hosts = [host for host in hosts if host.name in nodes or groups.runs_only_etcd(host.groups)]
    needed = [*groups.members(inventory, groups.CONTROL_PLANE), *groups.members(inventory, groups.ETCD)]
    try:
        if given.goal is Goal.ROTATE:
            _check_kubeconfig_file(options.rotate.kubeconfig_file, given.cluster)
            decided = course.of_rotation(hosts, needed, given.cluster, options.rotate)
        else:
            decided = course.of_extension(hosts, needed, given.cluster)
    except Refusal as refusal:
        decided = Course(refusal=str(refusal))

    decided = _with_what_the_api_has(store, replace(decided, namespace=options.namespace), hosts, seen)
    cluster = replace(given.cluster, of_operation=decided)
    store.cluster.save(cluster)
    return replace(given, cluster=cluster)


def concerns(host: Host) -> bool:
    """Whether a run that was not asked to rotate has to know the host's certificates all the same."""
    try:
        return bool(extension.due_on(host) or record.of_host(host))
    except Refusal:
        return False  # The plan says that the record is damaged.


def _with_what_the_api_has(
    store: RunStore, decided: Course, hosts: list[Host], seen: Mapping[str, Observation]
) -> Course:
    rotation = decided.rotation
    if rotation is None:
        return decided
    client = store.connection.load().client()
    renewed = _legacy_tokens(client, rotation)
    if Thing.SERVICE_ACCOUNT_KEY in rotation.pairs:
        decided = replace(decided, legacy_tokens=tuple(name for name, moment in renewed.items() if moment == math.inf))
    if Stage.PODS not in decided.stages:
        return decided

    def with_options(by_node: Mapping[str, list[Pod]]) -> dict[str, NodePods]:
        return {host.node_name: NodePods(by_node.get(host.node_name, ()), seen[host.name].drain) for host in hosts}

    found = pods.outdated_pods(client, course.outdated(decided, hosts), renewed)
    decided = replace(
        decided, pods=with_options(found.of_switch), legacy_token_pods=with_options(found.of_legacy_tokens)
    )
    return decided.without_idle_stages(hosts)


def _legacy_tokens(client: Client, rotation: Rotation) -> dict[str, float]:
    if Thing.SERVICE_ACCOUNT_KEY in rotation.pairs:
        new = rotation.pair(Thing.SERVICE_ACCOUNT_KEY).new
        return published.legacy_tokens(client, [new] if new else [])
    if Thing.CA in rotation.pairs:
        # An extension logs in as upgrade does, perhaps with no right to list Secrets.
        with suppress(Forbidden):
            return published.legacy_tokens(client, [])
    return {}


def first_plays(store: RunStore, decided: Course) -> dict[str, tuple[str, ...]]:
    """The hosts of the plays that come before the run's first change."""
    plays = {}
    if decided.stages and not store.steps_taken.find():
        plays["confirm"] = decided.servers[:1]
    if Stage.BEGIN in decided.stages and store.options.load().backup.file:
        plays["backup"] = decided.servers[:1]
    return plays


def after_plan(store: RunStore, cluster: Cluster) -> None:
    """What follows each plan of a run that rotates, once that plan is accepted."""
    decided = cluster.of(Course)
    options = store.options.load()
    if options.rotate.kubeconfig_file and Stage.BEGIN not in decided.stages:
        _write_kubeconfig(store, options.rotate.kubeconfig_file, cluster)
    if not decided.stages:
        claim.release(store.connection.load().client(), options.namespace)


def _check_kubeconfig_file(typed: str, cluster: Cluster) -> None:
    """The file is replaced whole, so it must have nothing but what a rotation makes useless."""
    if not typed:
        return
    path = Path(typed).expanduser()
    if not path.parent.is_dir():
        raise Refusal(f"{KUBECONFIG_FILE} is in {path.parent}, which is no directory. Make it, or correct the path.")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        stored = yaml_text.load(path.read_bytes())
        is_simple = len(stored["clusters"]) == 1 and len(stored["users"]) == 1
        theirs = x509.key_hashes(Context(str(path), stored["contexts"][0]["name"]).ca_pem)
    except (OSError, yaml.YAMLError, LookupError, TypeError, SlotwiseError):
        is_simple = False
    if not (is_simple and set(theirs) & {*x509.key_hashes(cluster.ca), *x509.replaced_hashes(cluster.ca)}):
        raise Refusal(
            f"{KUBECONFIG_FILE} ({typed}) would be replaced, and is not just a kubeconfig of this cluster. Name a new "
            "file."
        )


def _write_kubeconfig(store: RunStore, typed: str, cluster: Cluster) -> None:
    config = yaml_text.load(store.borrowed_kubeconfig.read_bytes())
    entry = config["clusters"][0]["cluster"]
    if urlsplit(entry["server"]).hostname in LOOPBACK:
        entry["server"] = cluster.endpoint
    try:
        write_private(Path(typed).expanduser().resolve(), yaml_text.dump(config).encode())
    except OSError as error:
        raise SlotwiseError(f"{KUBECONFIG_FILE} ({typed}) cannot be written: {error}.") from None
