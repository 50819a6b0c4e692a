---
# The last part of scale and remove_node. It is not for running by itself.
- name: Plan
  ansible.builtin.import_playbook: _plan.yml
  vars:
    slotwise_planning: {title: Check the workers' local load balancers, goal: balance, hosts: load_balanced}

- name: Workers
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Restart those that differ, hosts: load_balancers}}
