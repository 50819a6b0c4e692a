---
# Shows what scale and upgrade would do, and changes nothing.
- name: Plan
  ansible.builtin.import_playbook: _plan.yml
  vars: {slotwise_planning: {goal: plan}}
