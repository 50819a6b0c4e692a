"""A peer's systemd units and environment files, made right for a new host. Other lines stay as they were typed."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ....module_utils._node.system import envfile
from . import addresses
from .renaming import Renaming

PERSONAL_FLAGS = ("provider-id", "node-labels", "register-with-taints", "pod-cidr")
_DIRECTIVE = re.compile(r"(?ms)^([ \t]*(\w+)[ \t]*=)((?:[^\r\n\\]|\\\r\n|\\.)*)")
_PREFIXES = "-@:+!"
_OF_THE_DISTRIBUTION = ("", "/bin", "/sbin", "/usr/bin", "/usr/sbin")
# systemd skips comments between the parts of a continued line.
_CONTINUATION = re.compile(r"\\\r?\n(?:[ \t]*[#;].*\n)*")


@dataclass(frozen=True)
class UnitRewriter:
    renaming: Renaming
    programs: Mapping[str, str]  # Where each of the peer's is on the new host.

    def environment_file(self, path: str, text: str) -> str:
        for name, value in envfile.parse(text).items():
            if (new := self._variable(path, name, value)) != value:
                text = envfile.assign(text, name, new)
        return text

    def unit(self, path: str, text: str) -> str:
        def rewritten(line: re.Match[str]) -> str:
            key = line[2]
            value = _CONTINUATION.sub(" ", line[3])
            words = envfile.words(value)
            if key == "Environment":
                pairs = [word.partition("=")[::2] for word in words]
                new = [f"{name}={self._variable(path, name, old)}" for name, old in pairs]
            elif key.startswith("Exec") and words:
                program = words[0].lstrip(_PREFIXES)
                moved = words[0].replace(program, self.programs.get(program, program))
                new = [moved, *self._arguments(path, words[1:])]
            elif key.startswith("IPAddress"):
                new = self.renaming.value(path, key, " ".join(words)).split()
            else:
                new = words
            return line[0] if new == words else line[1] + " ".join(_quoted(word, '"') for word in new)

        return _DIRECTIVE.sub(rewritten, text)

    def _variable(self, path: str, name: str, value: str) -> str:
        if not value.lstrip().startswith("-"):
            return self.renaming.value(path, name, value)
        words = envfile.words(value)
        new = list(self._arguments(path, words))
        return value if new == words else " ".join(_quoted(word, "'") for word in new)

    def _arguments(self, path: str, words: Sequence[str]) -> Iterator[str]:
        pending = list(words)
        while pending:
            typed = [pending.pop(0)]
            if not typed[0].startswith("-"):
                yield self.renaming.value(path, "an argument", typed[0])
                continue
            flag, equals, value = typed[0].partition("=")
            if not equals and pending and not re.match(r"-|\$\w", pending[0]):
                value = pending.pop(0)
                typed.append(value)
            new = self._flag(path, flag.lstrip("-").replace("_", "-"), value)
            if new == value:
                yield from typed
            elif new is not None:
                yield f"{flag}={new}"

    def _flag(self, path: str, name: str, value: str) -> str | None:
        renaming = self.renaming
        if name in PERSONAL_FLAGS:
            renaming.draft.note(f"--{name} in {path} is {renaming.peer.name}'s own, and is left out")
            return None
        if name == "hostname-override":
            return renaming.host.node_name
        if name == "node-ip" and not any(each.is_unspecified for each in addresses.parse([value])):
            return ",".join(renaming.addresses)
        return renaming.value(path, f"--{name}", value)


def needed_programs(texts: Mapping[str, str]) -> dict[str, str]:
    """Returns the programs that these units cannot start without and no distribution brings, each with its unit."""
    programs = {}
    for path, text in texts.items():
        for command in _required_commands(text):
            program = envfile.words(command)[0].lstrip(_PREFIXES)
            if os.path.dirname(program) not in _OF_THE_DISTRIBUTION:
                programs[program] = path
    return programs


def _required_commands(unit: str) -> Iterator[str]:
    """Yields the commands whose failure keeps the unit from starting."""
    for key, commands in envfile.service([unit]).items():
        if key.startswith(("ExecStart", "ExecCondition")):
            yield from (command for command in commands if not command.startswith("-"))


def _quoted(word: str, quote: str) -> str:
    if not re.search(r"""[\s"'\\]""", word):
        return word
    return quote + re.sub(rf"([\\{quote}])", r"\\\1", word) + quote
