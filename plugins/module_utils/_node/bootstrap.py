"""The start of each module run on a node. It unpacks the code that came with the request, and lets that answer.

It is sent as text, so it imports nothing of ours. Old Pythons must get as far as its check of their version.
"""

import base64
import importlib
import io
import json
import sys
import tempfile
import zipfile

PACKAGE = "slotwise_plugins"  # What `plugins` is called on a node.
_OLDEST_PYTHON = (3, 8)


def main(arguments_json: str) -> None:
    if sys.version_info < _OLDEST_PYTHON:
        why = f"{sys.executable} is older than Python 3.8. Install a newer one, and set ansible_python_interpreter."
        json.dump({"failed": True, "msg": why}, sys.stdout)
        return
    arguments = json.loads(arguments_json)
    request = base64.b64decode(arguments["request"])
    code = base64.b64decode(arguments["code"])
    try:
        json.dump({"answer": _answer(request, code)}, sys.stdout)
    except OSError as error:
        why = f"The collection's code cannot be unpacked on the host: {error}. Make room for temporary files."
        json.dump({"failed": True, "msg": why}, sys.stdout)


def _answer(request: bytes, code: bytes) -> str:
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory(prefix="ansible_slotwise_") as directory:
        # From a zip file, Python would compile each module twice.
        zipfile.ZipFile(io.BytesIO(code)).extractall(directory)
        sys.path.insert(0, directory)
        runner = importlib.import_module(f"{PACKAGE}.module_utils._node.runner")
        return str(runner.answer(request.decode()))
