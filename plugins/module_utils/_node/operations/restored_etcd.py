"""Has a restored etcd take writes, whatever state the one was in that the snapshot is from."""

from __future__ import annotations

from dataclasses import replace

from ..protocol import NodeError, NodeTask
from ..subjects.etcd import etcd_upkeep
from ..system import etcd_state, logs
from ..system.commands import wait_out_errors
from ..system.etcd_gateway import Gateway
from ..system.etcd_state import EtcdState
from . import restore_record
from .restore_record import RestoreRecord


class OpenRestoredEtcd(NodeTask):
    """It runs on one host for all members. Writing the record is the proof that etcd takes writes."""

    record: RestoreRecord
    defragments: bool
    timeout: float
    gateway: Gateway | None = None

    def run(self) -> None:
        gateway = self.gateway or Gateway.of_host()
        try:
            state = etcd_state.await_members(gateway, _late_members, self.timeout)
        except NodeError as error:
            said = logs.quoted("etcd", logs.of_component("etcd"))
            raise NodeError("\n".join([str(error), *said, "Fix that, and run the same command again."])) from None
        urls = {member.id: str(member.url) for member in state.members}
        gateway = replace(gateway, endpoints=list(urls.values()))
        # Under the alarm CORRUPT, etcd refuses a compaction too.
        wait_out_errors(lambda: _clear_alarms(gateway), self.timeout)
        if self.defragments:
            for member_id, url in urls.items():
                etcd_upkeep.compact(gateway, url, state.statuses[member_id].revision)
                etcd_upkeep.defragment(gateway, url)
        record = replace(self.record, cluster_id=state.cluster_id)

        def write() -> None:
            # An API server's write has raised NOSPACE again, if it came before the last defragmentation.
            _clear_alarms(gateway)
            restore_record.write(gateway, record)

        wait_out_errors(write, self.timeout)


def _late_members(state: EtcdState) -> str | None:
    late = [member.name for member in state.members if member not in state.in_quorum]
    return f"the restored etcd lacks its member {', '.join(late)}" if late else None


def _clear_alarms(gateway: Gateway) -> None:
    for alarm in etcd_state.read(gateway).alarms:
        etcd_upkeep.disarm(gateway, alarm)
