---
# The last part of scale and remove_node. It is not for running by itself.
- name: Plan
  ansible.builtin.import_playbook: _plan.yml
  vars:
    slotwise_planning: {title: Check the lists of API servers and etcd members, goal: balance, hosts: with_endpoints}

- name: Hosts
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Restart those that differ, hosts: with_endpoints}}

- name: Cluster
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Update kubeadm-config, hosts: add_ons, tasks: add_ons, slots: false}}

- name: Clean up
  ansible.builtin.import_playbook: _clean_up.yml
