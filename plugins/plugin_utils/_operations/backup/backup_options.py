"""The variables that say where a backup goes, who can open it, and how many stay."""

import re
from dataclasses import dataclass

from ..._common import integer, sequence, text, variable

FILE = "slotwise_backup_file"
RECIPIENTS = "slotwise_backup_recipients"
IDENTITY = "slotwise_backup_identity"
KEEP = "slotwise_backup_keep"
_PRIVATE_KEY = re.compile(r"(?i)AGE-SECRET-KEY-|PRIVATE KEY-----")


def _recipients(value: object) -> tuple[str, ...]:
    """Takes a list, or the text of a file with a key on each line. An SSH key's comment may hold anything."""
    is_one_text = isinstance(value, str) and not value.lstrip().startswith("[")
    typed = "\n".join(map(text, [value] if is_one_text else sequence(value)))
    if _PRIVATE_KEY.search(typed):
        raise ValueError("that is a private key; give the public one, which `age-keygen -y` prints")
    keys = []
    for line in typed.lstrip("\ufeff").splitlines():
        keys += _keys_in(line.partition("#")[0].strip())
    if not keys:
        raise ValueError("give at least one public key; for a backup that is not encrypted, leave the variable out")
    return tuple(dict.fromkeys(keys))


def _keys_in(line: str) -> list[str]:
    if line.startswith("ssh-"):
        keys = re.findall(r"ssh-(?:ed25519|rsa) +[\w+/]+=*", line)
        if keys:
            return keys
    keys = line.lower().replace(",", " ").split()
    if not all(re.fullmatch(r"age1\w{58}", key) for key in keys):
        raise ValueError("give public keys themselves, which begin with age1, ssh-ed25519 or ssh-rsa")
    return keys


def _identity_file(value: object) -> str:
    if _PRIVATE_KEY.search(text(value)):
        raise ValueError("give the path of the key's file, and not the key")
    return text(value)


@dataclass(frozen=True)
class BackupOptions:
    file: str = variable(FILE, text, "")
    recipients: tuple[str, ...] = variable(RECIPIENTS, _recipients, ())
    identity: str = variable(IDENTITY, _identity_file, "")
    keep: int | None = variable(KEEP, lambda value: integer(value, 1))
    cluster_name: str = variable("slotwise_cluster_name", text, "")
