"""Registry mirrors, as the files hosts.toml. containerd reads those for each pull, so nothing restarts."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from ....module_utils._node.system.files import Write
from ..._common import boolean, mapping, redact, sequence, strings, text
from ..._plan import Draft, Level, Refusal
from ..._plan.inventory.wanted import directory
from ..._plan.owned_values import Key, OwnedValues, converge
from . import containerd_config
from .containerd_config import Config

_CAPABILITIES = ["pull", "resolve", "push", "referrers"]
_TOML_TEXT = r""" "(?:[^"\\]|\\.)*"|'[^']*' """.strip()


def parse(value: object) -> dict[str, str]:
    """The text of each registry's file. No error quotes a value: a header may hold a password."""
    by_registry = {}
    for entry in map(mapping, sequence(value)):
        prefix = text(entry.get("prefix", ""))
        if not re.fullmatch(r"[\w\[][\w.:\]-]*", prefix):
            raise ValueError("give each entry a prefix, which is a registry such as docker.io, or _default")
        config: Config = {("server",): _url(entry["server"])} if entry.get("server") else {}
        for mirror in map(mapping, sequence(entry.get("mirrors") or [])):
            table = ("host", _url(mirror.get("host", "")))
            config |= {(*table, *key): item for key, item in _options(mirror).items()}
        by_registry[prefix] = containerd_config.dump(config) or "\n"
        if _is_ignored(by_registry[prefix]):
            by_registry[prefix] += "\n[host]\n"
    return by_registry


def _is_ignored(content: str) -> bool:
    """containerd 1.7 ignores a file with no `host` table, and so the `server` that it names."""
    has_server = re.search(r"(?m)^\s*server\s*=", content)
    return bool(has_server) and not re.search(r"(?m)^\s*\[?host\b", content)


def _url(value: object) -> str:
    if not re.fullmatch(r"(https?://)?[\w\[][^\s/]*(/\S*)?", text(value)):
        raise ValueError("give each host and server as a URL, such as https://mirror.example.com")
    return text(value)


def _options(mirror: Mapping[str, Any]) -> Config:
    capabilities = list(strings(mirror.get("capabilities") or _CAPABILITIES[:2]))
    if not set(capabilities) <= set(_CAPABILITIES):
        raise ValueError(f"a mirror's capabilities are {', '.join(_CAPABILITIES)}")
    options: Config = {("capabilities",): capabilities}
    options |= {(name,): True for name in ("skip_verify", "override_path") if boolean(mirror.get(name, False))}
    if mirror.get("ca"):
        options["ca",] = list(map(directory, sequence(mirror["ca"])))
    if mirror.get("client"):
        options["client",] = [list(map(text, sequence(pair))) for pair in sequence(mirror["client"])]
    for header, typed in mapping(mirror.get("header") or {}).items():
        values = typed if isinstance(typed, list) else [typed]
        options["header", header] = list(map(text, values))
    return options


def named_files(mirrors: Mapping[str, str]) -> list[str]:
    """Returns the certificates and keys that the mirrors name by an absolute path."""
    named = []
    for content in mirrors.values():
        for key, value in containerd_config.load(content, "").items():
            if key[-1] == "ca":
                named += value
            elif key[-1] == "client":
                named += [path for pair in value for path in pair]
    return sorted({path for path in named if path.startswith("/")})


def migrated(config: Config, registry: Key) -> dict[str, str]:
    """The mirrors in config.toml, as files. containerd takes none there beside config_path."""
    if any(path[: len(registry) + 1] == (*registry, "configs") and "tls" in path for path in config):
        raise Refusal(
            "Its containerd has TLS settings for registries in config.toml, and takes none there beside the "
            "config_path that mirrors need. Move them from that file to containerd_registries_mirrors."
        )
    by_registry: dict[str, str] = {}
    for path, endpoints in config.items():
        if path[:-2] != (*registry, "mirrors"):
            continue
        hosts = [{"host": url, "override_path": urlsplit(url).path.strip("/") != ""} for url in map(_full, endpoints)]
        by_registry |= parse([{"prefix": path[-2].replace("*", "_default"), "mirrors": hosts}])
    return by_registry


def to_move(
    in_use: Mapping[str, str], has: Mapping[str, str], wanted: Mapping[str, str], draft: Draft
) -> dict[str, str]:
    """Returns the mirrors of config.toml that need a file. The arguments and the result are texts by path.

    A file that is there already has been idle, and counts as soon as config_path is set.
    """
    for path in sorted(has.keys() - wanted.keys()):
        if path not in in_use:
            draft.note(f"{path} comes into use once config_path is set")
        elif not _same((path,), in_use[path], has[path]):
            raise Refusal(
                f"Its containerd takes the mirrors of {path.split('/')[-2]} from config.toml, and {path} has others, "
                "which would replace them. Remove that file, or list the registry in containerd_registries_mirrors."
            )
    return {path: content for path, content in in_use.items() if path not in has}


def _full(url: str) -> str:
    """With the scheme that containerd gives an endpoint in config.toml."""
    if "://" in url:
        return url.rstrip("/")
    return f"{'http' if _is_local(url) else 'https'}://{url}"


def _is_local(address: str) -> bool:
    try:
        host = urlsplit(f"//{address}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def compare(
    has: Mapping[str, str], owned: OwnedValues, wanted: Mapping[str, str], level: Level, draft: Draft
) -> list[Write]:
    """Plans the mirrors' files, and returns the writes. `has` and `wanted` are texts by path."""
    running: dict[Key, str] = {(path,): content for path, content in has.items()}
    merge = converge(running, owned, {(path,): content for path, content in wanted.items()}, _same)
    writes = []
    for key, content in merge.changes.items():
        path = key[0]
        old = _show(running.get(key))
        new = _show(content)
        if old == new:
            new += ", with other options"
        draft.differs("registry_mirror", level, f"the mirrors in {path}", old, merge.show(key, new), content)
        may_hold_login = bool(re.search("header|@", content or ""))
        writes.append(Write(path, content, private=may_hold_login))
    return merge.recorded("mirrors", writes) if writes else []


def _meaning(path: str, content: str) -> tuple[list[str], Config]:
    """Returns a file's mirrors in the order of trial, and its settings less the defaults that Kubespray spells out."""
    default_server = f"https://{path.split('/')[-2]}"
    settings: Config = {}
    for key, value in containerd_config.load(content, path).items():
        if value is False or (key == ("server",) and value == default_server):
            continue
        is_single_option = len(key) > 1 and isinstance(value, str)
        listed = [value] if is_single_option else value
        settings[key] = sorted(listed) if key[-1] == "capabilities" else listed
    return _hosts(content), settings


def _same(key: Key, wanted: str, running: str | None) -> bool:
    if running is None or (_is_ignored(running) and "[host]" in wanted):
        return False
    try:
        return _meaning(key[0], wanted) == _meaning(key[0], running)
    except Refusal:
        return False


def _hosts(content: str) -> list[str]:
    return [host.strip("\"'") for host in re.findall(rf"(?m)^\s*\[host\.({_TOML_TEXT}|[\w-]+)\]", content)]


def _show(content: str | None) -> str:
    """The mirrors in their order, and the server, which containerd tries last in place of the registry itself."""
    parts = []
    if mirrors := _hosts(content or ""):
        parts.append(" ".join(map(_shown_url, mirrors)))
    if server := re.search(rf"(?m)^\s*server\s*=\s*({_TOML_TEXT})", content or ""):
        parts.append(f"the server {_shown_url(server[1][1:-1])}")
    return ", then ".join(parts) or "none"


def _shown_url(url: str) -> str:
    """A login is recognised only after a scheme."""
    return redact(_full(url) if "@" in url else url)
