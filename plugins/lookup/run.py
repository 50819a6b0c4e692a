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

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._ansible import loading


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any] | None = None, **kwargs: Any) -> list[Any]:
        # Each of our playbooks starts here.
        loading.load_collection()
        from ..plugin_utils._ansible import run_lookup

        return [run_lookup.view(terms[0], terms[1:], variables or {})]
