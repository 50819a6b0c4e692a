---
- name: Change what has to go back before the control planes do
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [early_add_ons]}
