"""Keeps the variables that list a play's hosts from one task to the next.

Ansible filters all hosts again for every task of every host, so a play's cost would grow with the square of its size.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_NAMES = ("ansible_play_hosts_all", "ansible_play_hosts", "ansible_play_batch", "play_hosts")
_STAND_IN = ["(no host)"]  # Given an empty list, Ansible would read the inventory.


@contextmanager
def cached(strategy: Any, play: Any) -> Iterator[None]:
    """Has the variable manager reuse the lists. If its internals have moved, the play is merely slower."""
    manager = strategy._variable_manager
    if not hasattr(manager, "_get_magic_variables"):
        yield
        return
    manager._get_magic_variables = _MagicVariables(strategy, play, manager._get_magic_variables)
    try:
        yield
    finally:
        del manager._get_magic_variables


class _MagicVariables:
    """Stands in for the variable manager's method of that name."""

    def __init__(self, strategy: Any, play: Any, stock_method: Any) -> None:
        self._strategy = strategy
        self._play = play
        self._stock_method = stock_method
        self._groups: object = None
        self._key: object = None
        self._lists: dict[str, dict[str, Any]] = {}  # By the source of the hosts.

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        source = self._source_of_hosts(options)
        if not source:
            return self._stock_method(*arguments, **options)

        without_hosts = options | {"_hosts": _STAND_IN, "_hosts_all": _STAND_IN}
        variables = self._stock_method(*arguments, **without_hosts)
        self._drop_stale_lists(variables["groups"])
        if source not in self._lists:
            complete = self._stock_method(*arguments, **options)
            self._lists[source] = {name: complete[name] for name in _NAMES if name in complete}
        return variables | self._lists[source]

    def _source_of_hosts(self, options: dict[str, Any]) -> str | None:
        """Returns where Ansible would take the hosts from, or None for a call that is not cached."""
        if options.get("play") is not self._play:
            return None
        batch = options.get("_hosts")
        all_hosts = options.get("_hosts_all")
        if batch is None and all_hosts is None:
            return "inventory"
        if batch is self._strategy._hosts_cache and all_hosts is self._strategy._hosts_cache_all:
            return "strategy"
        return None

    def _drop_stale_lists(self, groups: object) -> None:
        """Ansible makes `groups` anew whenever the inventory changes. A host that fails or ends early is removed."""
        key = (len(self._strategy._hosts_cache_all), tuple(self._play._removed_hosts))
        if groups is not self._groups or key != self._key:
            self._groups = groups
            self._key = key
            self._lists.clear()
