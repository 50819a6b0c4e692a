"""Runs an operator's gate once. Its command may hold a token, so it is on no command line and in no message."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile

from .protocol import NodeTask, Result
from .redaction import redact, remember, secrets_in

_MOST_LINES = 15
_LONGEST_LINE = 400
_LIKE_A_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{8,}|.{20,}")


class RunGate(NodeTask):
    """Its values are the command's `status`, and the last lines of its `output`."""

    command: str
    node: str

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        # A pipe would be held open by whatever the command leaves running.
        with tempfile.TemporaryFile() as output:
            done = subprocess.run(  # pylint: disable=ansible-bad-function
                ["/bin/sh", "-c", 'eval "$(cat)"'],
                input=self.command.encode(),
                stdout=output,
                stderr=output,
                env={**os.environ, "SLOTWISE_NODE": self.node},
                check=False,
            )
            output.seek(0)
            printed = output.read().decode(errors="replace")
        remember(self._secrets())
        lines = [redact(line)[:_LONGEST_LINE] for line in printed.splitlines()[-_MOST_LINES:]]
        return Result(changed=False, values={"status": done.returncode, "output": lines})

    def _secrets(self) -> list[str]:
        """A program that fails often quotes its arguments, and nothing marks a token among them but its looks."""
        words = [word for word in re.findall(r"[\w+-]+", self.command) if _LIKE_A_KEY.fullmatch(word)]
        logins = re.findall(r"""(?:-u|--user)[ =]["']?[^\s:]+:([^\s"']+)""", self.command)
        return [*self.command.splitlines(), *secrets_in(self.command), *words, *logins]
