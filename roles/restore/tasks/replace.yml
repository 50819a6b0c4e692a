---
# Each task has ended on all hosts before the next begins on any.
- name: Stage
  ansible.builtin.import_role: {name: slotwise.kube.stage, rolespec_validate: false}

- name: Upload the snapshot
  slotwise.kube.recover:
    step: upload

- name: Make each member's new data beside the old
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [check]}

- name: Stop the control plane and etcd
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [drained]}

- name: Set the old data aside, and put the new and the files in place
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [apply]}
