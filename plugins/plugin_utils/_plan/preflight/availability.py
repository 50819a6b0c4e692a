"""Whether a release's binaries, packages and images can be had."""

from collections.abc import Iterable, Iterator

from ....module_utils._node import paths
from ....module_utils._node.preflight import FindDownload, FindImage, FindPackages
from ....module_utils._node.system.programs import Release
from ..._common import Version, names, redact
from .. import CONTAINERD, Check, Cluster, Download, Draft, Host, Trait, downloads, questions
from ..components import kubeadm, runtimes
from ..shared import NeededImages, StagedRelease
from .disk_space import Need

MB = 1 << 20
_PACKAGE = 20 * MB
# The least and the likely size, where the real one is not known. An image is kept both packed and unpacked.
_BINARY_LEAST = 40 * MB
_BINARY_LIKELY = 80 * MB
_IMAGE_LEAST = 15 * MB
_IMAGE_LIKELY = 150 * MB
_STAGING = "Staging will tell, before any node is disrupted."


def check(host: Host, cluster: Cluster, draft: Draft) -> list[Need]:
    """Checks that the host's downloads, packages and images exist, and returns the disk space that they need."""
    release = draft.proposal.shared.find(StagedRelease)
    earlier_findings = len(draft.proposal.findings)
    needs = _downloads(host, draft.proposal.downloads, draft)
    for program in draft.proposal.shared.every(Release):
        if program.package:
            _packages(host, program.package.format, [program.package.name], program.version, draft)
    if release is None:
        return needs

    target = release.version
    versions = [target]
    if host.final:
        versions += [stop for stop in host.wanted.path if target.minor < stop.minor < host.final.minor]
        versions.append(host.final)
    for version in versions:
        if release.package:
            _packages(host, release.package, release.binaries, str(version), draft)
        elif version != target:
            _downloads(host, downloads.of_release(host.wanted, release.binaries, version, host.seen.arch, ""), draft)
    if release.package:
        count = len(release.binaries)
        needs += [Need(release.bin_dir, _BINARY_LEAST, _BINARY_LIKELY * count), Need(paths.CACHE, 0, _PACKAGE * count)]

    # A release that does not exist has no images either, and one finding says that better than two.
    is_missing = any(finding.refuses for finding in draft.proposal.findings[earlier_findings:])
    if Check.RELEASE in host.wanted.waived or not is_missing:
        needs += _images(host, sorted(set(_image_names(host, cluster, versions, draft))), draft)
    return needs


def _downloads(host: Host, wanted: Iterable[Download], draft: Draft) -> list[Need]:
    needs = []
    absent = []
    unknown = {}
    here = host.wanted.download_here
    staged = host.seen.kubelet.staged if host.seen.kubelet else ()
    for download in wanted:
        if download.dest in staged:
            continue
        task = FindDownload(download.url, download.checksum, host.wanted.proxies, download.cache if here else "")
        answer = questions.ask_once(host, draft, task, on_controller=here) or {}
        if "absent" in answer:
            absent.append(answer["absent"])
        elif "unknown" in answer:
            unknown[download.url] = answer["unknown"]
        elif answer:
            needs.append(Need(download.dest, answer["size"], answer["size"] or _BINARY_LIKELY))

    if absent:
        advice = "Check the version, and that the download site or your mirror has it."
        draft.refuse(Check.RELEASE, f"{redact(absent[0])} does not exist. {advice}")
    elif unknown:
        url, why = next(iter(unknown.items()))
        advice = "Check the mirror and the proxy variables"
        if not here:
            advice += ", or set download_localhost"
        draft.warn(Check.RELEASE, f"Not checked: whether {redact(url)} can be had ({why}). {advice}. {_STAGING}")
    return needs


def _packages(host: Host, package: str, wanted: list[str], version: str, draft: Draft) -> None:
    sources = [host.seen.arch, *(source.url for source in host.seen.sources)]
    task = FindPackages(package, wanted, version, "kubelet" in wanted, host.wanted.proxies, sources)
    answer = questions.ask_once(host, draft, task) or {}
    if absent := answer.get("absent"):
        advice = "Check the version, and that the repository or your mirror has it."
        draft.refuse(Check.RELEASE, f"No package source offers {', '.join(absent)} {version}. {advice}")
    elif why := answer.get("unknown"):
        advice = f"Check the package source and its key. {_STAGING}"
        draft.warn(Check.RELEASE, f"Not checked: whether the packages of {version} can be had ({why}). {advice}")


def _image_names(host: Host, cluster: Cluster, versions: list[Version], draft: Draft) -> Iterator[str]:
    for needed in draft.proposal.shared.every(NeededImages):
        yield from needed.names
    if host.is_control_plane:
        registry = cluster.config.get("imageRepository") or "registry.k8s.io"
        yield from (f"{registry}/{name}:v{version}" for name in kubeadm.PORTS for version in versions)


def _images(host: Host, images: list[str], draft: Draft) -> list[Need]:
    if images and not runtimes.uses_containerd(host):
        draft.warn(
            Check.IMAGES, "Not checked: the images, as only containerd can be asked. Try one with `crictl pull`."
        )
        return []
    # Workers share an answer, so it is not certain of any one of them what it has.
    ask = questions.ask if host.is_control_plane else questions.ask_once
    answers = {image: ask(host, draft, FindImage(image)) for image in images}
    absent = [image for image, answer in answers.items() if answer and "absent" in answer]
    unknown = {image: answer["unknown"] for image, answer in answers.items() if answer and "unknown" in answer}
    if absent:
        # This very run may be what sets up the mirror that has them.
        mirrors_change = Trait.CHANGES_MIRRORS in draft.proposal.shared or CONTAINERD in draft.proposal.restarts
        say = draft.refuse if any("/kube-" in image for image in absent) and not mirrors_change else draft.warn
        advice = "Copy what is missing there, or correct imageRepository in kubeadm-config."
        say(Check.IMAGES, f"The registry does not have {names(absent, 4)}. {advice}")
    elif unknown:
        doubt = f"whether {names(list(unknown), 2)} can be pulled ({next(iter(unknown.values()))})"
        draft.warn(
            Check.IMAGES, f"Not checked: {doubt}. Try `crictl pull` on the host, which has the runtime's logins."
        )
    root = host.seen.containerd.root if host.seen.containerd else paths.CRIO_ROOT
    lacking = [answer for answer in answers.values() if answer is not None and "present" not in answer]
    least = _IMAGE_LEAST if host.is_control_plane else 0
    return [Need(root, least, _IMAGE_LIKELY) for _answer in lacking]
