"""What a Jinja template refers to: variables, groups, other hosts' variables, lookups and other templates. Pure.

Nothing is evaluated, so a template's lookups do not run, and a variable that only a later task sets is no error.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jinja2 import Environment, TemplateSyntaxError, nodes

DIRECTORIES = ("inventory_dir", "playbook_dir", "role_path")
"""A path may start with one of these variables, and still counts as written out."""
COMPUTED = "{{ ... }}"  # Stands for an argument that is not written out.
_PARSER = Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
_LOOKUP_FUNCTIONS = ("lookup", "query", "q")
_METHODS = ("get", "items", "keys", "values", "copy")


class Hosts(NamedTuple):
    """Selects one host by its name, or the hosts of one group. With neither, it selects the current host."""

    name: str = ""
    group: str = ""


class LookupCall(NamedTuple):
    plugin: str
    terms: Sequence[str]
    file: str = ""  # The lookup's option `file`.


@dataclass
class References:
    variables: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    of_hosts: list[tuple[Hosts, str]] = field(default_factory=list)
    lookups: list[LookupCall] = field(default_factory=list)
    templates: list[str] = field(default_factory=list)
    unbindable: list[str] = field(default_factory=list)  # Each completes a sentence that starts with the file.


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def of_template(text: str) -> References:
    references = References()
    if re.match(r"#jinja2:.*_(start|end)_string", text):
        references.unbindable.append("changes Jinja's delimiters")
    elif tree := _parse(text):
        _visit(tree, references)
    elif re.search(r"\b(lookup|query|q|hostvars|vars|include|import|extends)\b", text):
        references.unbindable.append("has a template that cannot be parsed")
    else:
        # Most likely it is not for Jinja at all, such as an unsafe `{{.Names}}`.
        references.variables += re.findall(r"[A-Za-z_]\w*", text)
    return references


def _parse(text: str) -> nodes.Template | None:
    # Ansible takes a backslash in an expression literally.
    for candidate in (text, text.replace("\\", "\\\\")):
        try:
            return _PARSER.parse(candidate)
        except (TemplateSyntaxError, RecursionError):
            continue
    return None


def _visit(node: nodes.Node, references: References) -> None:
    rest: Sequence[nodes.Node] = list(node.iter_child_nodes())
    if isinstance(node, nodes.Name | nodes.Getattr | nodes.Getitem):
        rest = _visit_access(node, references)
    elif isinstance(node, nodes.Call) and _name(node.node) in _LOOKUP_FUNCTIONS:
        references.lookups.append(_lookup_call(node))
        rest = rest[1:]
    elif extracted := _extracted(node):
        references.of_hosts.append(extracted)
        rest = rest[:1]
    elif isinstance(node, nodes.Filter) and node.name.endswith("fileglob"):
        references.unbindable.append("finds files with the filter fileglob")
    elif isinstance(node, nodes.Include | nodes.Import | nodes.FromImport | nodes.Extends):
        references.templates += _written_out(node.template)
    elif isinstance(node, nodes.Const) and isinstance(node.value, str) and is_template(node.value):
        # Ansible templates a lookup's arguments once more.
        tree = _parse(node.value)
        rest = [tree] if tree else []
    for child in rest:
        _visit(child, references)


def _visit_access(node: nodes.Node, references: References) -> list[nodes.Node]:
    """Notes a variable with the keys that follow it. Returns the expressions that are left to visit."""
    root, keys = _chain(node)
    name = _name(root)
    first = _key(keys, 0)
    if not name:
        return [root, *keys]
    if name == "hostvars":
        hosts = _hosts(keys[0]) if keys else None
        variable = _key(keys, 1)
        if hosts is not None and variable:
            references.of_hosts.append((hosts, variable))
        else:
            references.unbindable.append("reads hostvars by a computed host or name")
    elif name == "vars" and not first:
        references.unbindable.append("reads vars by a computed name")
    elif name == "vars":
        references.variables.append(first)
    elif name == "groups" and first:
        references.groups.append(first)
    elif name == "lookup":
        references.unbindable.append("calls lookup by another name")
    else:
        references.variables.append(name)
    return keys


def _chain(node: nodes.Node) -> tuple[nodes.Node, list[nodes.Node]]:
    """Splits `a.b[c]` into `a` and its keys."""
    keys: list[nodes.Node] = []
    while isinstance(node, nodes.Getattr | nodes.Getitem):
        keys.insert(0, nodes.Const(node.attr) if isinstance(node, nodes.Getattr) else node.arg)
        node = node.node
    return node, keys


def _name(node: nodes.Node) -> str:
    return node.name if isinstance(node, nodes.Name) else ""


def _key(keys: Sequence[nodes.Node], position: int) -> str:
    """Returns the key if it is written out, and is no method of a mapping."""
    key = keys[position] if position < len(keys) else None
    if isinstance(key, nodes.Const) and isinstance(key.value, str) and key.value not in _METHODS:
        return key.value
    return ""


def _hosts(node: nodes.Node) -> Hosts | None:
    if isinstance(node, nodes.Filter) and node.name in ("first", "last") and node.node:
        return _hosts(node.node)
    if _name(node) == "inventory_hostname":
        return Hosts()
    if name := _key([node], 0):
        return Hosts(name=name)
    root, keys = _chain(node)
    if _name(root) == "groups" and _key(keys, 0):
        return Hosts(group=_key(keys, 0))
    return None


def _extracted(node: nodes.Node) -> tuple[Hosts, str] | None:
    """Recognises `groups.x | map('extract', hostvars, 'name')`, and returns the hosts and the variable's name."""
    if not (isinstance(node, nodes.Filter) and node.name == "map" and len(node.args) == 3):
        return None
    extracts_hostvars = _key(node.args, 0) == "extract" and _name(node.args[1]) == "hostvars"
    variable = _key(node.args, 2)
    if not (extracts_hostvars and variable and node.node):
        return None
    hosts = _hosts(node.node)
    return None if hosts is None else (hosts, variable)


def _lookup_call(call: nodes.Call) -> LookupCall:
    terms = [term for argument in call.args[1:] for term in _written_out(argument)]
    options = {option.key: option.value for option in call.kwargs}
    changes_delimiters = any(key.endswith("_start_string") for key in options)
    if call.dyn_args or call.dyn_kwargs or changes_delimiters:
        terms.append(COMPUTED)
    file = _written_out(options["file"])[0] if "file" in options else ""
    return LookupCall(_key(call.args, 0) or COMPUTED, terms, file)


def _written_out(node: nodes.Node) -> list[str]:
    """Returns a text, or the texts of a list. COMPUTED stands for each part that only a run can tell."""
    if isinstance(node, nodes.Const):
        return [str(node.value)]
    if isinstance(node, nodes.List | nodes.Tuple) and node.items:
        return [text for item in node.items for text in _written_out(item)]
    if _name(node) in DIRECTORIES:
        return ["{{" + _name(node) + "}}"]
    if isinstance(node, nodes.Add | nodes.Concat):
        parts = list(node.iter_child_nodes())
        if not any(isinstance(part, nodes.List | nodes.Tuple) for part in parts):
            return ["".join(_written_out(part)[0] for part in parts)]
    return [COMPUTED]
