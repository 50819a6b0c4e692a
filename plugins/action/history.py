# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

import json
from typing import Any

from ..plugin_utils._ansible.cluster_action import NAMESPACE_ARGUMENTS, ClusterAction
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._common import Problems, near_miss, redact_document, strings, write_output
from ..plugin_utils._control import history_text
from ..plugin_utils._kube import history
from ..plugin_utils._kube.client import Json
from ..plugin_utils._run.store import RunStore


class ActionModule(ClusterAction):
    ARGUMENTS = NAMESPACE_ARGUMENTS | {"file": {"type": "path"}, "node": {"type": "raw"}}

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        problems = Problems()
        nodes: tuple[str, ...] = problems.parse("node", args["node"], strings, ())
        client, namespace = self.for_operator(args, RunStore(run_dir()).access(), problems)
        all_runs, notes = history.read(client, namespace)
        runs = history_text.of_nodes(all_runs, nodes) if nodes else all_runs

        text = history_text.render(runs, in_full=bool(nodes)) or _nothing(all_runs, nodes)
        Console().plain("\n".join(["", text, *notes, ""]))
        document = {"version": history.VERSION, "runs": runs, "notes": notes}
        if path := args["file"]:
            content = json.dumps(redact_document(document), indent=1) + "\n"
            write_output(path, content, f"slotwise_history_file ({path}) cannot be written")
        return {"history": document}


def _nothing(all_runs: list[Json], nodes: tuple[str, ...]) -> str:
    if not nodes:
        return "No run is recorded."
    meant = near_miss(nodes[0], {name for run in all_runs for name in run["nodes"]})
    hint = f" Did you mean {meant}?" if meant else ""
    return f"No run is recorded for {', '.join(nodes)}.{hint}"
