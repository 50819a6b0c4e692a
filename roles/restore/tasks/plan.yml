---
- name: Load the variables of implied groups
  ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: groups, rolespec_validate: false}

- name: Observe
  slotwise.kube.observe:
    optional: true
  become: true

- name: Check the input
  slotwise.kube.connect:
    goal: restore
  run_once: true  # noqa: run-once[task]

- name: Fetch the snapshot, if it is on a host
  slotwise.kube.recover:
    step: fetch
  loop: "{{ lookup('slotwise.kube.run', 'control_planes_and_etcd') }}"
  delegate_to: "{{ item }}"
  become: true
  run_once: true  # noqa: run-once[task]

- name: Verify the backup
  slotwise.kube.recover:
    step: open
  run_once: true  # noqa: run-once[task]

- name: Compare the host with it
  slotwise.kube.recover:
    step: inspect
  become: true
  any_errors_fatal: true

- name: Decide
  slotwise.kube.decide:
    goal: restore
  run_once: true  # noqa: run-once[task]
