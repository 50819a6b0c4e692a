"""What the plan says of a host's Kubernetes package source and its signing key."""

from collections.abc import Iterator

from ....module_utils._node.facts import Facts
from ....module_utils._node.system.packages import apt, dnf, openpgp
from ....module_utils._node.system.packages.package_manager import Source, source_for
from ....module_utils._node.system.packages.package_managers import MANAGERS
from ..._common import Version
from ..._plan import Draft, Host, Phase

_NOTICE_SECONDS = 30 * 86400


def notes(facts: Facts, target: Version | None) -> list[str]:
    """`target` is the version of the packages that the host will get, if it gets any."""
    expiries = [note for source in facts.sources for note in _expiries(source, facts.now, target)]
    lines = list(dict.fromkeys(expiries))
    if target:
        staging = list(_staging(source_for(facts.sources, str(target)), _package_format(facts), target))
        if staging:
            lines.append("; ".join(staging))
    return lines


def _package_format(facts: Facts) -> str | None:
    if facts.sources:
        return facts.sources[0].package
    return facts.kubelet.package if facts.kubelet else None


def for_new_host(host: Host, peer: Host, version: Version, draft: Draft) -> Source | None:
    """The peer's source, if the host has none: a second one with another key would stop apt."""
    peer_source = source_for(peer.seen.sources, str(version))
    if host.seen.sources:
        draft.note(f"it keeps its own package source, {host.seen.sources[0].path}", *notes(host.seen, version))
        return None
    if peer_source is None:
        draft.note(f"no package source of Kubernetes was found on {peer.name}; this host's own must offer {version}")
        return None

    keys = []
    if peer_source.names_keys:
        keys = list(peer_source.keys)
    elif peer_source.keys:
        keys = [apt.ADOPTED_KEY]
    written = ", ".join([MANAGERS[peer_source.package].new_path(peer_source), *keys])
    draft.note(f"it gets the package source of {peer.name}, if that works from here, with the packages held: {written}")
    draft.note(*_expiries(peer_source, host.seen.now, version))
    draft.leaves(Phase.PREPARE, f"the package source ({written}), if it works")
    return peer_source


def _expiries(source: Source, now: float, target: Version | None) -> Iterator[str]:
    when = "this run" if target else "the next version change"
    outlook = {
        "rpm": "no run refreshes an rpm key, so put a current copy there and import it with `rpm --import`",
        "deb": f"{when} takes a later copy from the repository; without one, apt refuses what an expired key signs",
    }[source.package]
    for path, keyring in apt.keyrings(source).items():
        for key in openpgp.keys(keyring):
            if key.expires <= now + _NOTICE_SECONDS:
                verb = "expired" if key.expires <= now else "expires"
                yield f"the package key {key.fingerprint[-16:]} in {path} {verb} on {key.expiry_date}: {outlook}"


def _staging(source: Source | None, package: str | None, target: Version) -> Iterator[str]:
    if source and source.minor not in (None, target.minor):
        yield f"{source.path} moves to the v1.{target.minor} repository"
    if source and not source.held:
        yield f"{source.path} gets exclude={' '.join(dnf.HELD)}, so that no other dnf run upgrades them"
    if source and source.lock_file:
        yield f"the locks in {source.lock_file} move to {target}"
    if package == "deb":
        yield "the Kubernetes packages are held (apt-mark hold)"
        if source:
            for path in apt.keyrings(source):
                yield f"{path} is refreshed if the repository has a later copy of the same key"
