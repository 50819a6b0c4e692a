"""What the plan says of a host's Kubernetes package source and its signing key."""

from collections.abc import Iterator, Mapping

from ....module_utils._node.facts import Facts
from ....module_utils._node.system.packages import openpgp, package_manager, package_managers
from ..._common import Version

_NOTICE_SECONDS = 30 * 86400


def notes(facts: Facts, target: Version | None) -> list[str]:
    """`target` is the version of the packages that the host will get, if it gets any."""
    contents = package_manager.unpacked(facts.repository)
    found = list(_expiries(contents, facts.now, target))
    if target and (staging := list(_staging(facts, contents, target))):
        found.append("; ".join(staging))
    return found


def _expiries(contents: Mapping[str, bytes], now: float, target: Version | None) -> Iterator[str]:
    for manager in package_managers.MANAGERS.values():
        if manager is not package_managers.APT:
            outlook = "no run refreshes an rpm key, so put a current copy there and import it with `rpm --import`"
        else:
            when = "this run" if target else "the next version change"
            outlook = (
                f"{when} takes a later copy from the repository; without one, apt refuses what an expired key signs"
            )
        for path in manager.keyrings(contents):
            for key in openpgp.keys(contents.get(path, b"")):
                if key.expires <= now + _NOTICE_SECONDS:
                    verb = "expired" if key.expires <= now else "expires"
                    yield f"the package key {key.fingerprint[-16:]} in {path} {verb} on {key.expiry_date}: {outlook}"


def _staging(facts: Facts, contents: Mapping[str, bytes], target: Version) -> Iterator[str]:
    for manager in package_managers.MANAGERS.values():
        for path in manager.moved(contents, str(target)):
            yield f"{path} moves to the {package_manager.minor(str(target))} repository"
    if package_managers.APT.sources(contents) or (facts.kubelet and facts.kubelet.package == "deb"):
        yield "the Kubernetes packages are held (apt-mark hold)"
    for path in package_managers.APT.keyrings(contents):
        if path in contents:
            yield f"{path} is refreshed if the repository has a later copy of the same key"
