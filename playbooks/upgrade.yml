---
# Brings the nodes to the inventory, each with the least disruption that will do.
- name: Plan
  ansible.builtin.import_playbook: _plan.yml
  vars: {slotwise_planning: {goal: upgrade}}

- name: Back up
  ansible.builtin.import_playbook: _back_up.yml

- name: Stage
  ansible.builtin.import_playbook: _stage.yml

- name: Workers that go first
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Workers that are unfinished or go back, hosts: unfinished}}

- name: Add-ons that go first
  ansible.builtin.import_playbook: _round.yml
  vars:
    slotwise_round: {title: Add-ons that go back, hosts: early_add_ons, tasks: early_add_ons, slots: false}

- name: Control planes
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: "Control planes and etcd, one at a time", hosts: control_planes, serial: 1}}

- name: Workers
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: "Workers, through the window", hosts: workers}}

# On the way through several minor releases, this playbook is run again after this play.
- name: Add-ons
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Add-ons, view: last_play, hosts: add_ons, tasks: add_ons, slots: false}}

- name: Clean up
  ansible.builtin.import_playbook: _clean_up.yml
