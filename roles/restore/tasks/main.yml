---
- name: Plan
  ansible.builtin.import_tasks: plan.yml

- name: Have the restore confirmed
  ansible.builtin.import_tasks: ../../plan/tasks/confirm.yml
  vars:
    slotwise_question: >-
      All that was written to the API since the backup is lost.
      Revocations since the backup are undone: deleted tokens, service accounts, role bindings and Secrets are back.
      Type yes to stop the control plane and restore this backup
    slotwise_asks: "{{ not ansible_check_mode }}"

- name: Restore
  when: not ansible_check_mode
  become: true
  block:
    - name: Keep other runs away
      ansible.builtin.import_tasks: ../../plan/tasks/lock.yml

    - name: Replace the data and the files
      ansible.builtin.import_tasks: replace.yml
      any_errors_fatal: true

    - name: Start the control plane
      ansible.builtin.import_tasks: ../../plan/tasks/start_control_plane.yml
      any_errors_fatal: true

    - name: Remove the Leases and records of the runs in the snapshot
      slotwise.kube.recover:
        step: forget_old_runs
      run_once: true  # noqa: run-once[task]

    - name: Let other runs in
      ansible.builtin.import_tasks: ../../plan/tasks/unlock.yml
      vars: {slotwise_completed: true}

    - name: Restart the workers' kubelets, and wait for the Nodes
      ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
      vars: {slotwise_phases: [finish]}
  always:
    - name: Let another restore in
      ansible.builtin.import_tasks: ../../plan/tasks/unlock.yml
