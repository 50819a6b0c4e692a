# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
name: rolling_slots
short_description: Roll through hosts in a sliding window whose slots are shared between runs
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Each host goes through the whole play alone, as under P(ansible.builtin.host_pinned#strategy), but only while it
    holds a slot. A freed slot goes at once to the next host that may safely take it.
  - Slots are Kubernetes Leases, shared by all controllers, or with no cluster named, files shared by the runs of one
    inventory on this controller.
  - Options are set as variables. C(docs/strategy.md) says who is selected, in what order, and what is not guaranteed.
notes:
  - From ansible-core 2.19, loading any strategy from a collection prints a deprecation warning.
    M(slotwise.kube.acquire) gives the same slots under a stock strategy.
  - A task with C(run_once) is run by the first host to reach it, and later ones get its result.
seealso:
  - module: slotwise.kube.acquire
options:
  window:
    description: Hosts in progress, over all runs. A count, or a percentage, rounded down and at least 1.
    type: str
    default: 20%
    vars: [{name: rolling_slots_window}]
  window_of:
    description: The host pattern that a percentage in O(window) is of, whatever C(--limit) says. By default the play's.
    type: str
    vars: [{name: rolling_slots_window_of}]
  group_limit:
    description: Set in a group's own vars, the count or percentage of that group that may be in progress.
    type: str
    vars: [{name: rolling_slots_group_limit}]
  limits:
    description: Further limits, by group name. Where a group has both, the stricter holds.
    type: dict
    vars: [{name: rolling_slots_limits}]
  zone_label:
    description: A Node label. Hosts in progress share one value of it, and a zone is finished before the next begins.
    type: str
    vars: [{name: rolling_slots_zone_label}]
  limit_per_label:
    description: By Node label, the count or percentage of each value's Nodes that may be in progress.
    type: dict
    vars: [{name: rolling_slots_limit_per_label}]
  canary:
    description: Hosts that must succeed before the window opens. A failure among them stops the run.
    type: int
    default: 0
    vars: [{name: rolling_slots_canary}]
  canary_soak:
    description: How long the canary has to serve and stay healthy before another host starts, such as C(30m).
    type: str
    vars: [{name: rolling_slots_canary_soak}]
  gates:
    description:
      - Commands that must succeed after a host's last task, and so after its uncordon.
      - Each has a C(command), and may have a C(name), a C(delegate_to) and a C(timeout).
    type: raw
    vars: [{name: rolling_slots_gates}]
  webhook_url:
    description: An incoming webhook that is told when the run starts, ends, fails or has waited long.
    type: str
    vars: [{name: rolling_slots_webhook_url}]
  max_failures:
    description: Failed or unreachable hosts that are tolerated. By default what C(max_fail_percentage) allows, or none.
    type: int
    vars: [{name: rolling_slots_max_failures}]
  order:
    description: Whether to keep the play's C(order), or to start with what will take longest.
    type: str
    choices: [inventory, longest_first]
    default: inventory
    vars: [{name: rolling_slots_order}]
  duration_hint:
    description: Per host, how long it will take, for O(order=longest_first). By default what it took last time.
    type: str
    vars: [{name: rolling_slots_duration_hint}]
  kubeconfig:
    description: The cluster that keeps the Leases. If it is not set, slots are shared on this controller only.
    type: path
    vars: [{name: rolling_slots_kubeconfig}]
  context:
    description: The context in O(kubeconfig). By default its current one.
    type: str
    vars: [{name: rolling_slots_context}]
  api_servers:
    description: URLs of API servers to fail over to.
    type: list
    elements: str
    vars: [{name: rolling_slots_api_servers}]
  namespace:
    description: Where the Leases are. Only runs that agree on it share slots.
    type: str
    default: kube-system
    vars: [{name: rolling_slots_namespace}]
  lease_seconds:
    description: How long the slot of a silent controller stays taken.
    type: str
    default: "60"
    vars: [{name: rolling_slots_lease_seconds}]
  wait_timeout:
    description: How long nothing may move before the run gives up. A pause or closed maintenance window does not count.
    type: str
    default: 30m
    vars: [{name: rolling_slots_wait_timeout}]
  node_name:
    description:
      - Per host, the name of its Node.
      - By default the Node is found by C(kube_override_hostname) or the host's name, by its addresses, or by its short
        name. If these point to different Nodes, no host starts.
    type: str
    vars: [{name: rolling_slots_node_name}]
  exempt_nodes:
    description:
      - Nodes or inventory hosts that take no slot for being NotReady, left cordoned, unfinished or locked by kured.
      - This does not take a host out of the play; C(--limit) does.
    type: list
    elements: str
    vars: [{name: rolling_slots_exempt_nodes}]
  kured:
    description: The DaemonSet that holds kured's lock, or V(false) not to look.
    type: str
    default: kube-system/kured
    vars: [{name: rolling_slots_kured}]
  drains:
    description: Per host, whether the play drains it. It is then admitted only when its PodDisruptionBudgets allow.
    type: bool
    default: false
    vars: [{name: rolling_slots_drains}]
  steering:
    description: Whether nodes that have yet to drain get a C(PreferNoSchedule) taint while they wait.
    type: bool
    default: true
    vars: [{name: rolling_slots_steering}]
  maintenance_windows:
    description: When hosts may start, such as V(Mon-Fri 22:00-06:00). By default always.
    type: list
    elements: str
    vars: [{name: rolling_slots_maintenance_windows}]
  timezone:
    description: The time zone of O(maintenance_windows) and O(deadline). By default the controller's.
    type: str
    vars: [{name: rolling_slots_timezone}]
  deadline:
    description: After this no host starts. A duration, a time of day, or a date and time.
    type: str
    vars: [{name: rolling_slots_deadline}]
  step:
    description: Set on a task or block, a word for what is going on. It is shown in the Lease and the report.
    type: str
    vars: [{name: rolling_slots_step}]
  report_json:
    description: Where to write the report as JSON.
    type: path
    vars: [{name: rolling_slots_report_json}]
  report_html:
    description: Where to write the report as a web page.
    type: path
    vars: [{name: rolling_slots_report_html}]
"""

EXAMPLES = r"""
- name: Restart the web tier, three hosts at a time
  hosts: web
  strategy: slotwise.kube.rolling_slots
  vars:
    rolling_slots_window: 3
  tasks:
    - name: Restart nginx
      ansible.builtin.service:
        name: nginx
        state: restarted
"""

# Absolute, because under its short name this file is loaded outside its package.
from ansible_collections.slotwise.kube.plugins.plugin_utils._ansible.strategy import RollingSlots


class StrategyModule(RollingSlots):
    pass
