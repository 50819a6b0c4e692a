"""The configuration files that a component's flags name: what they hold, what they mean, and how they differ."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from ....module_utils._node.subjects.control_plane.config_files import ConfigFiles, NamedFile, ReadConfigFile
from ..._common import values, yaml_text
from ..._plan import Draft, Host, questions

_HEADER = ("apiVersion", "kind")


class NotYetKnown(Exception):
    """A host has been asked. The proposal is made again with its answer."""


class HostFiles:
    """One component's files on one host. `asker` is the host that is planned for, if that is another."""

    def __init__(self, host: Host, component: str, draft: Draft, asker: Host | None = None) -> None:
        self._host = host
        self._component = component
        self._draft = draft
        self._asker = asker or host

    def look_at(self, path: str, with_text: bool = False) -> NamedFile:
        """Raises NotYetKnown for a file that the observation has not covered."""
        observed = self._host.seen.find(ConfigFiles)
        if observed is None:
            return NamedFile(exists=not with_text)
        file = observed.by_component.get(self._component, {}).get(path)
        if file and not (with_text and file.exists and file.text is None):
            return file

        question = ReadConfigFile(self._component, path, with_text, self._host.seen.now)
        answer = questions.ask(self._asker, self._draft, question, of=self._host)
        if answer is None:
            raise NotYetKnown
        asked_for: NamedFile = answer["file"]
        return asked_for

    def text(self, path: str) -> str | None:
        return self.look_at(path, with_text=True).text


def load(text: str | None) -> dict[str, Any]:
    """Returns a file's mapping, which is empty if the file has none."""
    try:
        return values.mapping(yaml_text.load(text or "") or {})
    except (yaml.YAMLError, ValueError):
        return {}


def same(one: str, other: str) -> bool:
    """Spelling, comments, the order of keys and what is empty make no difference."""
    meaning = _meaning(load(one))
    return one == other or (meaning is not None and meaning == _meaning(load(other)))


def _meaning(value: Any) -> Any:
    if isinstance(value, Mapping):
        meanings = {key: _meaning(item) for key, item in value.items()}
        return {key: item for key, item in meanings.items() if item is not None} or None
    if isinstance(value, list):
        # A rule or a provider counts by its place, also where it is empty.
        return [_meaning(item) for item in value] or None
    return None if value == "" else value


def differences(old: str | None, new: str | None) -> Iterator[tuple[str, str, str]]:
    """Yields each setting that differs, with its old and new value as the plan shows them."""

    def walk(path: tuple[str, ...], before: Any, after: Any) -> Iterator[tuple[str, str, str]]:
        if isinstance(before or {}, Mapping) and isinstance(after or {}, Mapping) and (before or after):
            for key in {**(before or {}), **(after or {})}:
                yield from walk((*path, str(key)), (before or {}).get(key), (after or {}).get(key))
        elif before != after and path[0] not in _HEADER:
            was = _shown(before, path[-1])
            will = _shown(after, path[-1])
            yield ".".join(path), was, f"{will} (others)" if will == was else will

    documents = [_meaning(load(text)) for text in (old, new)]
    if any(documents):
        yield from walk((), *documents)


def _shown(value: Any, name: str) -> str:
    """A mapping in a list may hold credentials, and is only named or counted."""
    if value is None:
        return "unset"
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        labels = [item.get("name") or item.get("type") for item in value if isinstance(item, Mapping)]
        return ", ".join(map(str, labels)) if all(labels) else f"{len(value)} listed"
    return value if isinstance(value, str) else values.show(value, name=name)
