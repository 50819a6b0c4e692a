"""Reads a host's variables as a plan does, and writes the outcome to `<host>.json` beside the playbook."""

import json
from pathlib import Path

from ansible_collections.slotwise.kube.plugins.action import observe
from ansible_collections.slotwise.kube.plugins.plugin_utils._ansible.internals import run_dir
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.store import RunStore


class ActionModule(observe.ActionModule):
    def perform(self, args):
        self._store = RunStore(run_dir())
        seen = self._read()
        outcome = {
            "problems": seen.problems,
            "untemplated": sorted(seen.host.wanted.untemplated),
            "patches_dir": seen.host.wanted.patches_dir,
            "wanted": repr(seen.host.wanted),
            "values": {name: self._variables(name) for name in self.task_vars.get("shown", ())},
        }
        Path(self.task_vars["playbook_dir"], f"{self.host}.json").write_text(json.dumps(outcome))
        return {}
