---
- name: Join
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [join], rolling_slots_step: joining}

- name: Wait for the new Node
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [joined], rolling_slots_step: verifying}
