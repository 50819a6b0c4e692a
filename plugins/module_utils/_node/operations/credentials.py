"""Finds the certificates and public keys on a host, and works out their files with other ones in them.

A private key is never reported, only the file that has it.
"""

from __future__ import annotations

import base64
import contextlib
import glob
import os
import re
import stat
from dataclasses import dataclass, replace
from typing import Iterable, Iterator, Sequence

from .. import paths
from ..protocol import NodeError, NodeTask, Result
from ..subjects.control_plane.config_files import ENCRYPTION
from ..subjects.etcd.etcd_client import CONSUMERS
from ..subjects.kubelet import kubelet
from ..system import files, kubeconfig, pki
from ..system.commands import flag
from ..system.files import Write
from ..system.systemd import units

TRUSTED = "certificate-authority-data"
CLIENT = "client-certificate-data"
_CLIENT_KEY = "client-key-data"
_NAMED_FILE = re.compile(r"""(?<![\w/.])/[^\s"',=]+\.(?:crt|cert?|pem|pub)(?![\w.])""")
_ANY_PATH = re.compile(r"""(?<![\w/.])/[^\s"',=\]]+""")
_KUBERNETES_DIRECTORIES = ("pki", "pki/etcd", "ssl", "ssl/etcd")


@dataclass(frozen=True)
class Credential:
    """The certificates or the public keys in one PEM file, or in one setting of a kubeconfig."""

    path: str
    public: str
    setting: str = ""  # TRUSTED or CLIENT, in a kubeconfig.
    key_path: str = ""  # The file with the private key, if this host has one. It may be `path` itself.
    modified: float = 0.0
    key_modified: float = 0.0
    is_in_use: bool = False  # Whether a service names the file, itself or through its kubeconfig.


@dataclass(frozen=True)
class HostCredentials:
    found: list[Credential]
    encryption_path: str = ""
    encryption: str | None = None  # The text of the API server's EncryptionConfiguration.


@dataclass(frozen=True)
class Replacement:
    credential: Credential
    public: str
    key: str | None = None


class FindCredentials(NodeTask):
    """Its value is `credentials`."""

    etcd_directory: str

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        return Result(changed=False, values={"credentials": self.find()})

    def find(self) -> HostCredentials:
        kubeconfigs = _distinct([*_in(paths.KUBERNETES, "*.conf", "*kubeconfig*"), paths.ROOTS_KUBECONFIG])
        found = [credential for path in kubeconfigs for credential in _of_kubeconfig(path)]

        directories = [f"{paths.KUBERNETES}/{name}" for name in _KUBERNETES_DIRECTORIES]
        directories += [pki.directory(), self.etcd_directory, *CONSUMERS.values()]
        usual = [path for directory in directories for path in _in(directory, "*.crt", "*.pem", "*.pub")]
        in_use = _used_by_services(kubeconfigs)
        for path in _distinct([*usual, *in_use, *_pem_files_named_in(kubeconfigs)]):
            if path not in kubeconfigs:
                found += _of_pem_file(path)
        found = [replace(credential, is_in_use=credential.path in in_use) for credential in found]

        encryption_path = pki.api_server_flag(ENCRYPTION) or ""
        return HostCredentials(found, encryption_path, files.read(encryption_path))


def _in(directory: str, *patterns: str) -> list[str]:
    return [path for pattern in patterns for path in glob.glob(f"{glob.escape(directory)}/{pattern}")]


def _distinct(names: Iterable[str]) -> list[str]:
    return sorted({os.path.realpath(name) for name in names if os.path.isfile(name)})


def _used_by_services(kubeconfigs: Sequence[str]) -> list[str]:
    """The kubeconfigs and the PEM files that a manifest, the kubelet or etcd.service names, wherever they are."""
    texts = list(files.read_all(_in(paths.MANIFESTS, "*")).values())
    rotated = []
    services = units("kubelet", "etcd")
    if "etcd" in services:
        texts += files.read_all([*services["etcd"].files, *services["etcd"].environment_files]).values()
    if "kubelet" in services:
        agent = kubelet.observe(services["kubelet"])
        texts += agent.files.values()
        rotated = _in(flag(agent.flags, "cert-dir") or f"{paths.KUBELET_ROOT}/pki", "kubelet-*-current.pem")
    text = "\n".join(texts)
    named = _distinct([paths.ADMIN_KUBECONFIG, paths.KUBELET_KUBECONFIG, *_ANY_PATH.findall(text)])
    their_kubeconfigs = [path for path in kubeconfigs if path in named]
    pem_files = [*rotated, *_NAMED_FILE.findall(text), *_pem_files_named_in(their_kubeconfigs)]
    return _distinct([*their_kubeconfigs, *pem_files])


def _pem_files_named_in(kubeconfigs: Sequence[str]) -> list[str]:
    return _NAMED_FILE.findall("\n".join(files.read_all(kubeconfigs).values()))


def _of_kubeconfig(path: str) -> Iterator[Credential]:
    text = str(files.read(path))
    modified = os.stat(path).st_mtime
    for setting in (TRUSTED, CLIENT):
        # What cannot be read here is not a component's kubeconfig: observing would have failed on that.
        with contextlib.suppress(NodeError, ValueError):
            embedded = base64.b64decode(kubeconfig.value(text, setting) or "").decode()
            if public := pki.certificates_in(embedded):
                has_key = setting == CLIENT and kubeconfig.value(text, _CLIENT_KEY)
                yield Credential(path, public, setting, path if has_key else "", modified)


def _of_pem_file(path: str) -> Iterator[Credential]:
    public = "".join(pki.public_blocks(files.read(path)))
    if public:
        key_path = _key_beside(path)
        key_modified = os.stat(key_path).st_mtime if key_path else 0.0
        yield Credential(path, public, "", key_path, os.stat(path).st_mtime, key_modified)


def _key_beside(path: str) -> str:
    """Goes by names, and not by which key fits: after a power cut a key may be new, and its certificate not yet."""
    stem = os.path.splitext(path)[0]
    candidates = [path, f"{stem}.key", f"{stem}-key.pem"]
    if os.path.basename(stem) == "cert":
        candidates.append(f"{os.path.dirname(path)}/key.pem")
    holding = (name for name in candidates if pki.PRIVATE_KEY.search(files.read(name) or ""))
    return next(map(os.path.realpath, holding), "")


def writes_of(replacements: Iterable[Replacement]) -> list[Write]:
    """Keys come before their certificates, so a pair that is half written still shows as the old one."""
    texts: dict[str, str] = {}

    def text_of(path: str) -> str:
        return texts.get(path) or files.read(path) or ""

    for replacement in replacements:
        credential = replacement.credential
        if replacement.key:
            texts[credential.key_path] = _with_key(text_of(credential.key_path), credential, replacement.key)
        texts[credential.path] = _with_public(text_of(credential.path), credential, replacement.public)
    return [Write(path, text) for path, text in texts.items()]


def close_key_files(replacements: Iterable[Replacement]) -> None:
    """A file keeps its mode when it is replaced. The group keeps its rights, since etcd may read its key by them."""
    for path in {replacement.credential.key_path for replacement in replacements if replacement.key}:
        os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) & ~stat.S_IRWXO)


def _with_key(text: str, credential: Credential, key: str) -> str:
    if credential.setting:
        return _with_embedded(text, credential.path, _CLIENT_KEY, key)
    return pki.PRIVATE_KEY.sub(key.strip(), text, count=1)


def _with_public(text: str, credential: Credential, public: str) -> str:
    if credential.setting:
        return _with_embedded(text, credential.path, credential.setting, public)
    replaced = pki.with_public_blocks(text, public)
    if replaced is None:
        raise NodeError(f"{credential.path} has changed since the plan was made. Run again.")
    return replaced


def _with_embedded(text: str, path: str, setting: str, pem: str) -> str:
    """Replaces the value's own bytes, so a kubeconfig's other clusters and users stay."""
    old = kubeconfig.value(text, setting)
    if not old or old not in text:
        raise NodeError(f"{setting} in {path} is not on one line. Put it on one, and run again.")
    return text.replace(old, base64.b64encode(pem.encode()).decode())
