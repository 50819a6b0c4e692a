# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

import json
import time
from dataclasses import replace
from typing import Any

from ..plugin_utils._ansible.cluster_action import NAMESPACE_ARGUMENTS, ClusterAction
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._common import Problems, redact_document, write_output
from ..plugin_utils._control import status, status_text
from ..plugin_utils._control.etcd_status import EtcdStatus
from ..plugin_utils._operations.rotate import record
from ..plugin_utils._run.recovery import etcd_trouble
from ..plugin_utils._run.store import RunStore

_MOST_UNREAD = 10


class ActionModule(ClusterAction):
    ARGUMENTS = NAMESPACE_ARGUMENTS | {"file": {"type": "path"}}

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        store = RunStore(run_dir())
        observations = store.observations.values()
        etcd = etcd_trouble.assess(observations)
        with etcd_trouble.explained(etcd):
            client, namespace = self.for_operator(args, store.access(), Problems())
            cluster = status.gather(client, namespace)

        hosts = [observation.host for observation in observations]
        unread = [f"The certificates of {host.name} were not read: {host.failure}" for host in hosts if host.failure]
        if len(unread) > _MOST_UNREAD:
            unread[_MOST_UNREAD:] = [f"{len(unread) - _MOST_UNREAD} more hosts do not answer."]
        rotation = record.under_way(hosts)
        rotating = [f"{rotation.description()}. {rotation.way_on()}"] if rotation else []
        cluster = replace(
            cluster,
            cluster=self.setting("slotwise_cluster_name", Problems()),
            nodes=status.with_hosts(cluster.nodes, hosts),
            certificates=status.expiries(hosts),
            etcd=EtcdStatus.of(etcd),
            last_backup=status.last_backup(hosts, time.time()),
            notes=cluster.notes + rotating + unread,
        )

        Console().plain(f"\n{status_text.render(cluster)}\n")
        if path := args["file"]:
            content = json.dumps(redact_document(cluster.document()), indent=1) + "\n"
            write_output(path, content, f"slotwise_status_file ({path}) cannot be written")
        etcd_trouble.refuse_two_clusters(etcd)
        return {"status": cluster.document()}
