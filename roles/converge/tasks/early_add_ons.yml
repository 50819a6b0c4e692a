---
- name: Change what has to come before the control planes
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [early_add_ons]}
