"""A connection for benchmarks. With RECORD set it is SSH, and keeps each answer; otherwise it gives those back."""

import base64
import os
import re
from pathlib import Path

from ansible.plugins.connection import ssh

DOCUMENTATION = ssh.DOCUMENTATION


class Connection(ssh.Connection):
    def exec_command(self, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> tuple[int, bytes, bytes]:
        """An answer is filed under the host and the first task of the request."""
        # Release 0.2.0 sends its request as it is.
        encoded = re.search(rb'"request": "([\w+/=]+)"', in_data or b"")
        request = base64.b64decode(encoded[1]) if encoded else in_data
        task = re.search(rb"module_utils\._node\.[\w.]+:(\w+)", request or b"")
        file = Path(os.environ["ANSWERS"], f"{self.get_option('host')}-{task[1].decode() if task else 'shell'}")
        if os.environ.get("RECORD"):
            file.write_bytes(super().exec_command(cmd, in_data, sudoable)[1])
        return 0, file.read_bytes(), b""
