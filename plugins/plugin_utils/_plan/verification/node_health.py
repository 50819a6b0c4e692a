"""The tasks against the API that begin and end the change of a node."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..._common import SlotwiseError, Version
from ..._kube import health, records, unfinished
from ..._kube.client import Client, Unavailable
from ..._kube.draining import drain
from ..._kube.objects.nodes import configz
from ..._kube.records import Cordon
from .. import UNCHANGED, Api, ApiTask, Recovery, Result, from_earlier_step
from ..components import kubelet_settings
from . import kubelet_logs, operator_checks
from .pod_readiness import WaitForPods


class MarkUnfinished(ApiTask):
    record: Mapping[str, object]
    checks: Mapping[str, str] | None = None  # The operator's. Unlike `record`, they are added to an existing one.
    open_work: Mapping[str, str] | None = None  # So is this.

    def run(self, api: Api) -> Result:
        logs = {kubelet_logs.WORKED: kubelet_logs.problem(api.client, api.node) is None}
        latest: dict[str, Any] = dict(self.open_work or {})
        if self.checks:
            latest[operator_checks.CHECKS] = dict(self.checks)
        stored = unfinished.mark(api.client, api.node, **{**self.record, **logs, **latest})
        if stored | latest != stored:
            unfinished.amend(api.client, api.node, lambda record: record | latest)
        return Result(values={"unfinished_since": stored.get("since")})


class MarkFinished(ApiTask):
    def run(self, api: Api) -> Result:
        return Result(changed=unfinished.clear(api.client, api.node))


class Uncordon(ApiTask):
    def run(self, api: Api) -> Result:
        cordon = drain.uncordon(api.client.patient(0), api.node, timeout=api.timeout)
        return Result(changed=cordon is Cordon.OURS, warnings=drain.warnings_after_uncordon(api.node, cordon))


class WaitForNode(ApiTask):
    """Waits for a fresh Ready, with the wanted version and settings."""

    version: Version | None
    settings: Mapping[tuple[str, ...], Any]
    was_broken: bool = False
    """Whether the Node was NotReady with its kubelet running. Then a change is not to blame if it still is."""
    since: int | None = from_earlier_step()

    def run(self, api: Api) -> Result:
        version = self.version and str(self.version)
        try:
            health.await_ready(api.client, api.node, timeout=api.timeout, since=self.since, version=version)
        except health.WaitTimeout as error:
            if self.was_broken or not _api_answers(api.client):
                raise
            return Result(changed=False, error=str(error), recovery=Recovery.ROLL_BACK)

        config = configz(api.client, api.node, 30) if self.settings else None
        if config is None:
            return UNCHANGED
        running = kubelet_settings.flatten(config)
        wrong = [
            f"{kubelet_settings.name(path)} is {kubelet_settings.show(path, running.get(path))}"
            for path in kubelet_settings.unmet(dict(self.settings), running)
        ]
        if not wrong:
            return UNCHANGED
        problem = (
            f"The kubelet on {api.node} does not run with the wanted settings: {', '.join(wrong)}. Its release may not "
            "have that setting, or may need a feature gate for it."
        )
        return Result(changed=False, error=problem, recovery=Recovery.ROLL_BACK)


class CheckRollback(ApiTask):
    """Checks a node whose service has its previous files again. It always fails the host, and says its state."""

    version: Version | None
    pods: WaitForPods
    was_unfinished: bool
    service: str | None = from_earlier_step()
    kept: str | None = from_earlier_step()  # What an earlier step has changed for good. The host then stays unfinished.
    since: int | None = from_earlier_step()
    reboots: bool | None = from_earlier_step()

    def run(self, api: Api) -> Result:
        node = api.node
        try:
            version = self.version and str(self.version)
            health.await_ready(api.client, node, timeout=api.timeout, since=self.since, version=version)
            replace(self.pods, reboots=self.reboots).run(api)
        except health.WaitTimeout as error:
            raise SlotwiseError(
                f"{self.service} on {node} has the previous files again, but that did not help, and the node stays "
                f"unfinished. {error}"
            ) from None

        remains = self.kept
        if not remains and self.was_unfinished:
            remains = "an earlier run had left it unfinished"
        if not self.was_unfinished:
            drain.uncordon(api.client, node, timeout=api.timeout)
        if not remains:
            unfinished.clear(api.client, node)
        rest = f" But {remains}, so the host stays unfinished." if remains else ""
        done = f"{self.service} on {node} was rolled back."
        raise SlotwiseError(f"{done} It runs again, with the previous files.{rest}")


def _api_answers(client: Client) -> bool:
    try:
        client.patient(0).get(records.NODES, limit=1)
    except Unavailable:
        return False
    return True
