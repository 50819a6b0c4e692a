---
- name: Change the cluster as a whole
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [add_ons]}
