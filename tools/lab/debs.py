"""kubeadm, kubelet and kubectl as Debian packages, in signed repositories laid out like pkgs.k8s.io."""

import os
import shutil
import tempfile
from pathlib import Path

from . import debian, releases, units
from .cache import ARCH, cached
from .shape import MIRROR
from .shell import run, write

SITE_PATH = "core:/stable:"
REVISION = "1.1"
# Harsher than the official script, so that a playbook that lets it run outside a slot is caught.
_POSTINST = """\
#!/bin/sh
if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    [ -z "$2" ] || deb-systemd-invoke try-restart kubelet.service || true
fi
"""


def repositories() -> Path:
    sources = [Path(module).read_text() for module in (__file__, units.__file__)]
    return cached("debs", (releases.VERSIONS, sources), _build)


def url(version: str) -> str:
    return f"{MIRROR}/{SITE_PATH}/{_path(version)}/"


def _path(version: str) -> str:
    return f"v{version.rpartition('.')[0]}/deb"


def _build(target: Path) -> None:
    for version in releases.VERSIONS:
        for name in releases.NODE_PROGRAMS:
            _package(name, version, target / "tree", target / _path(version) / ARCH)
    with tempfile.TemporaryDirectory() as home:
        gpg = ("gpg", "--batch", "--quiet", "--homedir", home)
        try:
            run(*gpg, "--passphrase=", "--quick-generate-key", "lab", "ed25519", "sign", "never")
            run(*gpg, "--output", target / "keyring.gpg", "--export")
            for repository in target.glob("*/deb"):
                debian.index(repository)
                run(*gpg, "--output", repository / "InRelease", "--clearsign", repository / "Release")
                run(*gpg, "--output", repository / "Release.key", "--armor", "--export")
        finally:
            run("gpgconf", "--homedir", home, "--kill", "gpg-agent")


def _package(name: str, version: str, tree: Path, output: Path) -> None:
    control = {
        "Package": name,
        "Version": f"{version}-{REVISION}",
        "Architecture": ARCH,
        "Maintainer": "The slotwise.kube authors",
        "Description": f"{name} for the test lab",
    }
    if name == "kubelet":
        control["Depends"] = "iptables"
        write(tree / "usr/lib/systemd/system/kubelet.service", units.kubelet_service("/usr/bin"))
        write(tree / "etc/default/kubelet", "KUBELET_EXTRA_ARGS=\n")
        write(tree / "DEBIAN/conffiles", "/etc/default/kubelet\n")
        write(tree / "DEBIAN/postinst", _POSTINST, 0o755)
    if name == "kubeadm":
        write(tree / "usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", units.kubeadm_drop_in("/usr/bin"))
    write(tree / "DEBIAN/control", "".join(f"{field}: {value}\n" for field, value in control.items()))
    (tree / "usr/bin").mkdir(parents=True)
    os.link(releases.binaries(version) / name, tree / "usr/bin" / name)
    output.mkdir(parents=True, exist_ok=True)
    run("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, output)
    shutil.rmtree(tree)
