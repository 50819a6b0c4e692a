---
# Replaces the CAs and keys in `slotwise_rotate`. It takes one stage, and is run again after "End the stage".
- name: Plan
  ansible.builtin.import_playbook: _plan.yml
  vars:
    slotwise_planning: {goal: rotate}
    # The inventory's kubeconfig would be locked out on the way.
    rolling_slots_kubeconfig: null
    rolling_slots_context: null

- name: Confirm
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'confirm') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  any_errors_fatal: true
  vars:
    slotwise_question: Type yes to rotate as this plan says
    slotwise_asks: true
  tasks:
    - name: Confirm
      ansible.builtin.import_role: {name: slotwise.kube.plan, tasks_from: confirm, rolespec_validate: false}

- name: Back up
  ansible.builtin.import_playbook: _back_up.yml

- name: Show what would change
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Show what would change, hosts: stage, role: stage, slots: false}}

- name: Begin the stage
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Begin the stage, hosts: early_add_ons, tasks: early_add_ons, slots: false}}

- name: Workers that go first
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Workers that are unfinished, hosts: unfinished}}

- name: Control planes
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: "Control planes and etcd, one at a time", hosts: control_planes, serial: 1}}

- name: Workers
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: "Workers, through the window", hosts: workers}}

- name: End the stage
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: End the stage, view: last_play, hosts: add_ons, tasks: add_ons, slots: false}}

- name: Clean up
  ansible.builtin.import_playbook: _clean_up.yml
