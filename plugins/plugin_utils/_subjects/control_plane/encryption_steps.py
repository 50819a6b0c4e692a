"""The safe order in which encryption at rest is turned on and off. It goes by what runs, so it resumes anywhere. Pure.

A resource's first provider writes, and all read. So every API server has to load each step before any takes the next:

    on:   identity, key  ->  key, identity  ->  every object is stored again
    off:  identity, key  ->  every object is stored again  ->  no entry for the resource
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ....module_utils._node.subjects.control_plane.stored_objects import IN_THE_CLEAR

Provider = Mapping[str, Any]  # One entry of `providers` in an EncryptionConfiguration.
Config = Mapping[str, Sequence[Provider]]  # By resource.
Stored = Mapping[str, Mapping[str, int]]  # By resource, how many objects etcd has under each label.
IDENTITY: Provider = {IN_THE_CLEAR: {}}


@dataclass(frozen=True)
class Server:
    config: Config  # Empty if it has no encryption flag.
    is_loaded: bool = True  # Whether it is known to run with that.

    def providers(self, resource: str) -> Sequence[Provider]:
        return self.config.get(resource) or [IDENTITY]

    def writer(self, resource: str) -> Provider:
        return self.providers(resource)[0]


def algorithm(provider: Provider) -> str:
    return next(iter(provider))


def labels(provider: Provider) -> list[str]:
    """Returns how etcd's values are marked by each of the provider's keys, such as secretbox:key. The first writes."""
    kind = algorithm(provider)
    settings = provider[kind] or {}
    if kind == IN_THE_CLEAR:
        return [IN_THE_CLEAR]
    return [f"{kind}:{key.get('name')}" for key in settings.get("keys") or [settings]]


def next_config(own: Server, servers: Sequence[Server], ciphers: Mapping[str, Provider], stored: Stored) -> Config:
    """Returns what one server loads next. `ciphers` has the provider of each resource that is to be encrypted."""
    config = {}
    for resource in {**own.config, **ciphers}:
        if resource in ciphers:
            providers = _towards(ciphers[resource], resource, own, servers)
            if IN_THE_CLEAR in stored.get(resource, ()) and IDENTITY not in providers:
                providers.append(IDENTITY)
            config[resource] = providers
        elif not _is_all_in_the_clear(resource, servers, stored):
            config[resource] = _towards(IDENTITY, resource, own, servers)
    return config


def _towards(writer: Provider, resource: str, own: Server, servers: Sequence[Server]) -> list[Provider]:
    providers = list(own.providers(resource))
    if writer not in providers:
        return [*providers, writer]
    if all(server.is_loaded and writer in server.providers(resource) for server in servers):
        return [writer, *(provider for provider in providers if provider != writer)]
    return providers


def _is_all_in_the_clear(resource: str, servers: Sequence[Server], stored: Stored) -> bool:
    none_encrypts = all(server.is_loaded and server.writer(resource) == IDENTITY for server in servers)
    return none_encrypts and set(stored.get(resource, ())) <= {IN_THE_CLEAR}


@dataclass(frozen=True)
class EncryptionStep:
    """One step of all the servers."""

    servers: list[Server]  # As they are afterwards.
    rewrites: dict[str, str]  # The resources whose objects are then stored again, each with their label.
    stored: Stored  # Afterwards.
    has_work: bool


def next_step(servers: Sequence[Server], ciphers: Mapping[str, Provider], stored: Stored) -> EncryptionStep:
    after = [Server(next_config(server, servers, ciphers, stored)) for server in servers]
    rewrites = {}
    for resource in {resource: None for server in after for resource in server.config}:
        writer = ciphers.get(resource, IDENTITY)
        label = labels(writer)[0]
        wrote_otherwise = any(not server.is_loaded or server.writer(resource) != writer for server in servers)
        is_mixed = wrote_otherwise or bool(set(stored.get(resource, ())) - {label})
        if is_mixed and all(server.writer(resource) == writer for server in after):
            rewrites[resource] = label
    stored_after = {**stored, **{resource: {label: 1} for resource, label in rewrites.items()}}
    return EncryptionStep(after, rewrites, stored_after, has_work=bool(rewrites) or after != list(servers))


def steps(servers: Sequence[Server], ciphers: Mapping[str, Provider], stored: Stored) -> list[EncryptionStep]:
    """Returns all the steps that are left."""
    remaining = []
    while (step := next_step(servers, ciphers, stored)).has_work:
        remaining.append(step)
        servers = step.servers
        stored = step.stored
    return remaining


def unreadable(config: Config, stored: Stored) -> list[tuple[str, str]]:
    """Returns each resource and label that etcd has, and that a server with this configuration could not read."""
    server = Server(config)
    lost = []
    for resource, counts in stored.items():
        readable = {label for provider in server.providers(resource) for label in labels(provider)}
        lost += [(resource, label) for label in counts if label not in readable]
    return lost


def parse(document: Mapping[str, Any]) -> Config:
    """Returns the providers by resource. Raises ValueError for what is no EncryptionConfiguration."""
    config: dict[str, list[Provider]] = {}
    try:
        for entry in document["resources"]:
            providers = [IDENTITY if algorithm(given) == IN_THE_CLEAR else dict(given) for given in entry["providers"]]
            if not (providers and all(map(labels, providers)) and isinstance(entry["resources"], list)):
                raise ValueError
            for resource in entry["resources"]:
                config.setdefault(str(resource), []).extend(providers)
    except (LookupError, TypeError, AttributeError, StopIteration):
        raise ValueError from None
    return config


def entries(config: Config) -> list[dict[str, Any]]:
    """Returns an EncryptionConfiguration's `resources`, with one entry for all that have the same providers."""
    groups: list[dict[str, Any]] = []
    for resource, providers in config.items():
        group = next((group for group in groups if group["providers"] == list(providers)), None)
        if group:
            group["resources"].append(resource)
        else:
            groups.append({"resources": [resource], "providers": list(providers)})
    return groups
