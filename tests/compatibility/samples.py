"""`format1/` has what 0.1.0 wrote on the lab. A user name and a path are replaced, and a Node's status is cut."""

import json
from pathlib import Path


def text(name):
    return (Path(__file__).with_name("format1") / f"{name}.json").read_text()


def sample(name):
    return json.loads(text(name))


def keys(document, path=""):
    """The path and type of every value. All items of a list count as one."""
    if isinstance(document, dict):
        return {found for key, value in document.items() for found in keys(value, f"{path}.{key}")} | {(path, dict)}
    if isinstance(document, list):
        return {found for item in document for found in keys(item, f"{path}[]")} | {(path, list)}
    return set() if document is None else {(path, float if type(document) is int else type(document))}
