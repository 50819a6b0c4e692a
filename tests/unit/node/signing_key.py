"""OpenPGP keys with a history, made by the real gpg."""

import subprocess
import tempfile
from contextlib import contextmanager


class SigningKey:
    """Made on 2020-01-01, for a year."""

    def __init__(self, home, algorithm):
        self._home = home
        self.gpg("--quick-generate-key", "test", algorithm, "sign", "365d", on="20200101")
        listing = self.gpg("--with-colons", "--list-keys").decode().splitlines()
        self.fingerprint = next(line.split(":")[9] for line in listing if line.startswith("fpr"))

    def gpg(self, *arguments, on=None, stdin=b""):
        clock = [f"--faked-system-time={on}T000000!"] if on else []
        command = ["gpg", "--batch", "--passphrase=", f"--homedir={self._home}", *clock, *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout

    def export(self, armor=False):
        return self.gpg("--export", *["--armor"] * armor)

    def extend(self, lifetime, on):
        self.gpg("--quick-set-expire", self.fingerprint, lifetime, on=on)


@contextmanager
def signing_key(algorithm="ed25519"):
    with tempfile.TemporaryDirectory() as home:
        try:
            yield SigningKey(home, algorithm)
        finally:
            subprocess.run(["gpgconf", f"--homedir={home}", "--kill", "gpg-agent"], check=True)
