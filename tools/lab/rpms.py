"""kubeadm, kubelet and kubectl as signed rpms, laid out like pkgs.k8s.io: all architectures in one repository."""

import os
import platform
import shutil
from pathlib import Path

from . import debian, debs, releases, units
from .cache import cached
from .shape import MIRROR
from .shell import run, write

RELEASE = "150500.1.1"
# Its packages hold no program, and sort before those of this machine.
FOREIGN = "aarch64" if platform.machine() == "x86_64" else "x86_64"
_SPEC = """\
Name: {name}
Version: {version}
Release: {release}
Summary: {name} for the test lab
License: Apache-2.0
AutoReqProv: no
%define __os_install_post %{{nil}}
%define _build_id_links none
%define _binary_payload w0.gzdio
%description
%install
cp -r /mnt/tree/{version}/{name}/%{{_target_cpu}}/. %{{buildroot}}
%files
{files}
"""
_BUILD = f"""
set -e; export GNUPGHOME=/tmp/gpg; mkdir -m 700 $GNUPGHOME; trap 'gpgconf --kill gpg-agent' EXIT; cd /mnt
gpg --batch --quiet --passphrase= --quick-generate-key lab rsa2048 sign never
for spec in tree/*/*/spec; do
    repository=/mnt/v$(echo "$spec" | cut -d/ -f2 | cut -d. -f1,2)/rpm
    for arch in {platform.machine()} {FOREIGN}; do
        rpmbuild -bb --quiet --nodeps --target $arch -D '_topdir /tmp/rpm' -D "_rpmdir $repository" "$spec"
    done
done
rpmsign --addsign -D '_gpg_name lab' v*/rpm/*/*.rpm
for repository in v*/rpm; do
    createrepo_c --quiet --general-compress-type gz $repository
    gpg --armor --export >$repository/repodata/repomd.xml.key
done
"""


def repositories() -> Path:
    sources = [Path(module).read_text() for module in (__file__, units.__file__)]
    return cached("rpms", (releases.VERSIONS, sources), _build)


def repo_file(version: str, site: str = f"{MIRROR}/{debs.SITE_PATH}") -> str:
    """As kubernetes.io has it, less the `exclude=` line."""
    url = f"{site}/v{version.rpartition('.')[0]}/rpm/"
    return f"[kubernetes]\nname=Kubernetes\nbaseurl={url}\ngpgcheck=1\ngpgkey={url}repodata/repomd.xml.key\n"


def _build(target: Path) -> None:
    for version in releases.VERSIONS:
        for name in releases.NODE_PROGRAMS:
            _tree(name, version, target / "tree" / version / name)
    mounts = 'mount --bind "$1" "$2/mnt" && mount -t tmpfs tmp "$2/tmp" && mount -t tmpfs tmp "$2/var/tmp"'
    script = f'{mounts} && mount --rbind /dev "$2/dev" && mount -t proc proc "$2/proc" && chroot "$2" sh -c "$3"'
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/tmp"}
    run("unshare", "--mount", "sh", "-c", script, "sh", target, debian.rpm_root(), _BUILD, env=environment)
    shutil.rmtree(target / "tree")


def _tree(name: str, version: str, tree: Path) -> None:
    units_of = {
        "kubelet": {"usr/lib/systemd/system/kubelet.service": units.kubelet_service("/usr/bin")},
        "kubeadm": {"usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": units.kubeadm_drop_in("/usr/bin")},
    }
    texts = {f"usr/bin/{name}": "for another architecture", **units_of.get(name, {})}
    for arch in (platform.machine(), FOREIGN):
        for path, text in texts.items():
            write(tree / arch / path, text)
    (binary := tree / platform.machine() / "usr/bin" / name).unlink()
    os.link(releases.binaries(version) / name, binary)
    files = "\n".join(f"/{path}" for path in texts)
    write(tree / "spec", _SPEC.format(name=name, version=version, release=RELEASE, files=files))
