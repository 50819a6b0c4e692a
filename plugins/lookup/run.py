# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
name: run
short_description: What this run has observed and decided, for the collection's own playbooks
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Gives the playbooks and roles of this collection their hosts and their data. It changes no host.
  - Its terms and results are internal. For a script, use the JSON that C(slotwise_plan_file) names.
options:
  _terms:
    description: The name of a view, such as V(work) for the current host's plan, or V(play) and the name of a round.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Bring the workers to the inventory
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'workers') }}"
  roles: [slotwise.kube.converge]
"""

RETURN = r"""
_value:
  description: A list of hosts, or a mapping.
  type: raw
"""

import gc
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..plugin_utils._ansible import internals, known_secrets, playbooks, reporting
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._common import SlotwiseError, redact
from ..plugin_utils._run.store import RunStore
from ..plugin_utils._run.views import Views

_UPGRADE = Path(__file__).resolve().parents[2] / "playbooks/upgrade.yml"


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any] | None = None, **kwargs: Any) -> list[Any]:
        view = terms[0]
        if view in ("nodes", "leaving"):
            reporting.watch_this_run()
            # A playbook starts here. Each task is a fork, whose collector would walk, and so copy, all that is loaded.
            gc.freeze()
        try:
            known_secrets.recall()
            views = Views(RunStore(internals.run_dir()), variables or {}, plain)
            if view == "last_play":
                if views.has_next_step():
                    playbooks.run_again_after_this_play(_UPGRADE)
                return [views.play(plain(terms[1]))]
            method = getattr(views, view)
            arguments = plain(terms[1:])
            return [method(*arguments)]
        except (SlotwiseError, ValueError) as error:
            if internals.only_reading():
                return [[]]
            raise AnsibleError(redact(str(error))) from None
