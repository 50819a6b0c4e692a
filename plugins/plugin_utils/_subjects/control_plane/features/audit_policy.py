"""The audit policy's file. An API server does not start with a bad one, so it is read here first."""

from typing import Any

from ...._common import mapping, sequence, values, yaml_text
from ...._plan import yaml_edit
from ..config_files import load

_LEVELS = ("None", "Metadata", "Request", "RequestResponse")
_STAGES = ("RequestReceived", "ResponseStarted", "ResponseComplete", "Panic")
_TEXT_LISTS = ("users", "userGroups", "verbs", "namespaces", "nonResourceURLs", "omitStages")
USUAL_RULES: list[dict[str, Any]] = [
    {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"]},
    {"level": "None", "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}]},
    {"level": "Metadata", "omitStages": ["RequestReceived"]},
]
"""For a host with no policy: who did what, and never a request's body, which may be a Secret."""


def parse_rules(value: object) -> list[dict[str, Any]]:
    """Returns the rules, checked. They may be YAML text, which is how Kubespray takes them."""
    loaded = values.from_yaml(value) if isinstance(value, str) else value
    rules = [mapping(rule) for rule in sequence(loaded or [])]
    for rule in rules:
        if rule.get("level") not in _LEVELS:
            raise ValueError(f"give each rule a level of {', '.join(_LEVELS)}")
        if not all(isinstance(rule.get(key) or [], list) for key in (*_TEXT_LISTS, "resources")):
            raise ValueError(f"give a rule's resources, {', '.join(_TEXT_LISTS)} as lists")
        if any(stage not in _STAGES for stage in rule.get("omitStages") or ()):
            raise ValueError(f"give omitStages of {', '.join(_STAGES)}")
        if rule.get("nonResourceURLs") and (rule.get("resources") or rule.get("namespaces")):
            raise ValueError("give a rule either nonResourceURLs, or resources and namespaces")
    return rules


def flaw(text: str) -> str | None:
    policy = load(text)
    if (policy.get("apiVersion"), policy.get("kind")) != ("audit.k8s.io/v1", "Policy"):
        return "it is not a Policy of audit.k8s.io/v1"
    try:
        return None if parse_rules(policy.get("rules")) else "it has no rules"
    except ValueError as error:
        return str(error)


def with_rules(text: str | None, rules: list[dict[str, Any]]) -> str:
    """Returns the policy with these rules. Its other settings and their comments stay."""
    ours = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
    if not text or not load(text):
        return yaml_text.dump(ours)
    return yaml_edit.edited("The audit policy", text, lambda policy: {**policy, **ours})
