---
# Each task has ended on all hosts before the next begins on any.
- name: Have the rejoin confirmed
  ansible.builtin.import_tasks: ../../plan/tasks/confirm.yml
  vars:
    slotwise_question: Type yes to give up the old cluster's data, and keep that of the restored one
    slotwise_asks: true

- name: Rejoin
  become: true
  any_errors_fatal: true
  block:
    - name: Keep other runs away
      ansible.builtin.import_tasks: ../../plan/tasks/lock.yml

    - name: Stop the old cluster
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [drained]}

    - name: Start the members that an interrupted run has added
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [repair]}

    - name: Add one member at a time
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [apply]}
      throttle: 1

    - name: Wait for their control planes
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [restarted]}

    - name: Give the other API servers the new members, one at a time
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [verify]}
      throttle: 1

    - name: Look at the result
      slotwise.kube.observe:
        optional: true

    - name: Reach the API
      slotwise.kube.connect:
      run_once: true  # noqa: run-once[task]

    - name: Wait for the Nodes
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [finish]}
  always:
    - name: Let other runs in
      ansible.builtin.import_tasks: ../../plan/tasks/unlock.yml
