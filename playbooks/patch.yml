---
# Installs the operating system's updates, and reboots the hosts that then need it. It changes nothing else.
- name: Plan
  ansible.builtin.import_playbook: _plan.yml
  vars: {slotwise_planning: {goal: patch}}

- name: Stage
  ansible.builtin.import_playbook: _stage.yml

- name: Control planes that go first
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Control planes that are unfinished, hosts: unfinished, serial: 1}}

- name: Workers
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: "Workers, through the window", hosts: workers}}

- name: Control planes
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: "Control planes and etcd, one at a time", hosts: control_planes, serial: 1}}

- name: Clean up
  ansible.builtin.import_playbook: _clean_up.yml
