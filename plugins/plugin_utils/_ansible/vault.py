"""Finds the parts of a variable that came from an Ansible vault.

No release of ansible-core marks them once they have been through a template, so they are traced from their sources:
the files that are encrypted, and whatever is decrypted while the variable is templated.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from ansible.errors import AnsibleError
from ansible.parsing.vault import VaultLib, b_HEADER

from ...module_utils._node.redaction import is_ordinary
from .._common import LimitError, leaves, values
from .._run.task_files import references
from .variables import referred_to

_INLINE = ("AnsibleVaultEncryptedUnicode", "EncryptedString")  # Up to 2.18, and from 2.19.
_ANY_VARIABLE = re.compile(r"\b(hostvars|vars)\b")


class VaultTracer:
    """Traces one variable. Template it within `watching`, and then ask for its `secrets`."""

    def __init__(self, name: str, variables: Mapping[str, Any], loader: Any) -> None:
        self._name = name
        self._variables = variables
        self._loader = loader
        self._decrypted: list[str] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Notes what is decrypted meanwhile, as by a lookup of a file or of another host's variable."""
        decrypt = VaultLib.decrypt_and_get_vault_id

        def noting(*arguments: Any, **options: Any) -> Any:
            result = decrypt(*arguments, **options)
            plaintext = result[0]
            self._decrypted.append(plaintext.decode(errors="replace"))
            return result

        VaultLib.decrypt_and_get_vault_id = noting
        try:
            yield
        finally:
            VaultLib.decrypt_and_get_vault_id = decrypt

    def secrets(self, templated: object, template: Callable[[Any], object]) -> set[str]:
        """Returns the texts in the variable's value that came from a vault.

        `templated` is that value, or None if it has none. `template` fills in one text.
        """
        if not self._loader._vault.secrets:
            return set()
        sources = {name: _raw_leaves(self._variables[name]) for name in referred_to(self._name, self._variables)}
        vaulted = {name: self._vaulted(raw_leaves) for name, raw_leaves in sources.items()}
        templates = [leaf for raw_leaves in sources.values() for leaf in raw_leaves if _is_template(leaf)]

        candidates = {text for texts in vaulted.values() for text in texts}
        candidates.update(part for text in self._decrypted for part in _parts(text))
        if any(_ANY_VARIABLE.search(text) for text in templates):
            candidates |= _in_encrypted_files(self._loader)
        whole = "\n".join(map(str, _raw_leaves(templated)))
        # A template may take one entry from a large vault. An error in templating may quote any of them.
        used = {text for text in candidates if templated is None or text.strip() in whole}

        secret_variables = {name for name, texts in vaulted.items() if not all(map(is_ordinary, texts))}
        for text in templates:
            if secret_variables.intersection(re.findall(r"\w+", text)):
                used.update(_transformed(text, template, used))
        return {part for text in used if not is_ordinary(text) for part in _parts(text)}

    def _vaulted(self, raw_leaves: Iterable[object]) -> list[str]:
        texts = []
        for leaf in raw_leaves:
            if type(leaf).__name__ in _INLINE:
                with suppress(AnsibleError):
                    texts.append("".join(str(leaf)))
            elif isinstance(leaf, str | int) and self._is_from_encrypted_file(leaf):
                texts += _literal_parts("".join(str(leaf)))
        return texts

    def _is_from_encrypted_file(self, leaf: object) -> bool:
        if path := _origin(leaf):
            return _is_encrypted(path)
        # Up to 2.18, numbers and whatever was read as JSON do not say where they are from.
        return str(leaf) in _in_encrypted_files(self._loader)


def _transformed(text: str, template: Callable[[Any], object], secrets: set[str]) -> list[str]:
    """Returns the template's results if no secret shows in them. A filter such as b64encode leaves it as secret."""
    try:
        results = [str(leaf) for leaf in _raw_leaves(template(text))]
    except (AnsibleError, LimitError, RecursionError):
        return []
    real_secrets = [secret for secret in secrets if not is_ordinary(secret)]
    is_recognised = any(secret in result for result in results for secret in real_secrets)
    return [] if is_recognised else results


def _parts(text: str) -> Iterator[str]:
    """Yields a vaulted text as plans come to show it: whole, by lines, and as the values of flags or of a mapping."""
    yield text.strip().rstrip("/")
    yield from text.splitlines()
    yield from re.findall(r"=(\S+)", text)
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            yield from map(str, _raw_leaves(values.from_yaml(text)))


def _literal_parts(text: str) -> list[str]:
    """Returns the text around a template's expressions, where an encrypted file may have a secret."""
    return [part for part in re.split(r"\{\{.*?\}\}|\{%.*?%\}", text) if part]


def _is_template(leaf: object) -> bool:
    return isinstance(leaf, str) and references.is_template(leaf)


def _raw_leaves(value: object) -> list[Any]:
    """Returns the scalars in the value, without the keys, which are only the names of settings."""
    try:
        return [leaf for leaf in leaves(value, keys=False) if leaf is not None]
    except LimitError:
        return []


def _origin(leaf: object) -> str | None:
    """Returns the path of the file that the scalar was read from, if Ansible has recorded it."""
    if type(leaf).__name__ == "AnsibleUnicode":
        position = getattr(leaf, "ansible_pos", None)
        if position:
            return str(position[0])
    tags = getattr(leaf, "_ansible_tags_mapping", {}).values()
    return next((tag.path for tag in tags if type(tag).__name__ == "Origin"), None)


@cache
def _is_encrypted(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return bool(file.read(len(b_HEADER)) == b_HEADER)
    except OSError:
        return False


@cache
def _in_encrypted_files(loader: Any) -> frozenset[str]:
    contents = [content for path, content in loader._FILE_CACHE.items() if _is_encrypted(path)]
    scalars = (leaf for content in contents for leaf in _raw_leaves(content))
    return frozenset("".join(str(leaf)) for leaf in scalars if isinstance(leaf, str | int))
