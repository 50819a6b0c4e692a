---
- name: Leave the cluster
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [leave], rolling_slots_step: removing}
