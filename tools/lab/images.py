"""Container images, made from plain binaries and laid out as the registry stores them."""

import hashlib
import io
import json
import re
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import debian, releases
from .cache import ARCH, cached
from .shell import run, write

PAUSE = "registry.k8s.io/pause:3.10"
BUSYBOX = "registry.lab/busybox:1"
NGINX = "registry.lab/nginx:1"
HAPROXY = "registry.lab/haproxy:1"
KEEPALIVED = "registry.lab/keepalived:1"
ETCD_TAG = f"{debian.ETCD_VERSION}-0"
# containerd's default, then kubeadm's for each minor.
_PAUSE_TAGS = ("3.8", "3.10", "3.10.1")
# kubeadm's upgrade health check runs the pause image with -v and waits for it to exit.
_PAUSE = '[ "$0" = -v ] && exit 0; trap "exit 0" TERM INT; while :; do sleep 3600 & wait; done'
# It takes its settings from the environment, under kube-vip's names.
_KEEPALIVED = """\
busybox mkdir -p /run
printf '%s\\n' "vrrp_instance $vip_nodename {" "interface $vip_interface" "virtual_router_id 77" "nopreempt" \\
  "virtual_ipaddress {" "$address" "}" "}" >/keepalived.conf
exec keepalived --dont-fork --log-console --vrrp --use-file /keepalived.conf"""
# It passes its probes, and knows no name.
_BROKEN_COREDNS = "exec coredns -conf stdin <<END\n.:53 {\n  health\n  ready\n}\nEND\n"
_KEEPALIVED_BUILD = "etc/keepalived/keepalived.config-opts"
_HAPROXY_CONFIG = "/usr/local/etc/haproxy/haproxy.cfg"
_STREAM_MODULE = "usr/lib/nginx/modules/ngx_stream_module.so"
_OCI = "application/vnd.oci.image"


def storage(with_coredns: bool = False, version: str = releases.OLD) -> Path:
    base = cached("images", (releases.VERSIONS, debian.tools_root().name, Path(__file__).read_text()), _build)

    def extend(target: Path) -> None:
        run("cp", "-al", f"{base}/.", target)
        if with_coredns:
            _add_coredns(target / "docker/registry/v2")
        for release in earlier:
            _add_release(target / "docker/registry/v2", release)

    earlier = releases.earlier_from(version)
    return cached("images-more", (base.name, with_coredns, earlier), extend) if with_coredns or earlier else base


def _build(target: Path) -> None:
    store = target / "docker/registry/v2"
    tools = debian.tools_root()
    busybox = {f"bin/{name}": tools / "usr/bin/busybox" for name in ("busybox", "httpd", "sh", "sleep")}
    _add(store, "pause", _PAUSE_TAGS, busybox, ["sh", "-c", _PAUSE])
    _add(store, "busybox", ["1"], busybox, ["sh", "-c", _PAUSE])
    etcd = _program("usr/bin/etcd") | _program("usr/bin/etcdctl") | _program("usr/bin/etcdutl")
    _add(store, "etcd", [ETCD_TAG], etcd, ["etcd"])
    nginx = _program("usr/sbin/nginx") | {
        path: tools / path for path in (_STREAM_MODULE, "etc/passwd", "etc/group", "var/lib/nginx", "var/log/nginx")
    }
    _add(store, "nginx", ["1"], nginx, ["nginx", "-g", f"daemon off; pid /nginx.pid; load_module /{_STREAM_MODULE};"])
    _add(store, "haproxy", ["1"], _program("usr/sbin/haproxy"), ["haproxy", "-W", "-db", "-f", _HAPROXY_CONFIG])
    keepalived = busybox | _program("usr/sbin/keepalived") | {_KEEPALIVED_BUILD: tools / _KEEPALIVED_BUILD}
    _add(store, "keepalived", ["1"], keepalived, ["sh", "-c", _KEEPALIVED])
    for version in releases.VERSIONS:
        _add_release(store, version)


def _add_coredns(store: Path) -> None:
    files = _program("usr/bin/true") | {"usr/local/bin/coredns": releases.coredns()}
    _add(store, "coredns/coredns", [f"v{releases.COREDNS}", f"v{releases.COREDNS_AGAIN}"], files, ["coredns"])
    shell = {"bin/sh": debian.tools_root() / "usr/bin/busybox"}
    _add(store, "coredns/coredns", [f"v{releases.COREDNS_BROKEN}"], files | shell, ["sh", "-c", _BROKEN_COREDNS])


def _add_release(store: Path, version: str) -> None:
    for name in releases.IMAGE_PROGRAMS:
        # conda-forge's builds need the C library, which comes along with any program.
        files = _program("usr/sbin/nft" if name == "kube-proxy" else "usr/bin/true")
        if name == "kube-proxy":
            # Without this file nft lists `tcp` as `6`. A restarted kube-proxy takes each such entry of its maps for
            # a leftover, and deletes it in the transaction in which it adds the same entry under its name.
            files["etc/protocols"] = debian.tools_root() / "etc/protocols"
        files[f"usr/local/bin/{name}"] = releases.binaries(version) / name
        _add(store, name, [f"v{version}"], files, [name])


def _program(path: str) -> dict[str, Path]:
    """A program of the tools file system, with its libraries."""
    tools = debian.tools_root()
    libraries = re.findall(r"(/\S+) \(", run("chroot", tools, "ldd", f"/{path}", check=False))
    paths = [f"/{path}", *libraries]
    real = run("chroot", tools, "realpath", *paths).split()
    return {name[1:]: tools / source[1:] for name, source in zip(paths, real, strict=True)}


def _add(store: Path, name: str, tags: Sequence[str], files: Mapping[str, Path], entrypoint: Sequence[str]) -> None:
    repository = store / "repositories" / name

    def blob(media_type: str, data: bytes, links: str = "_layers") -> dict[str, str | int]:
        digest = hashlib.sha256(data).hexdigest()
        directory = store / "blobs/sha256" / digest[:2] / digest
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "data").write_bytes(data)
        write(repository / links / "sha256" / digest / "link", f"sha256:{digest}")
        return {"mediaType": f"{_OCI}.{media_type}", "digest": f"sha256:{digest}", "size": len(data)}

    archive = io.BytesIO()
    # Not compressed: CPU is scarce here, and bandwidth is not.
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for path, source in files.items():
            tar.add(source, path, recursive=False)
    layer = blob("layer.v1.tar", archive.getvalue())
    settings = {
        "architecture": ARCH,
        "os": "linux",
        "config": {"Entrypoint": entrypoint, "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_OCI}.manifest.v1+json",
        "config": blob("config.v1+json", json.dumps(settings).encode()),
        "layers": [layer],
    }
    stored = blob("manifest.v1+json", json.dumps(manifest).encode(), "_manifests/revisions")
    for tag in tags:
        write(repository / "_manifests/tags" / tag / "current/link", str(stored["digest"]))
