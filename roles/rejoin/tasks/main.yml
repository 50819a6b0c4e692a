---
- name: Load the variables of implied groups
  ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: groups, rolespec_validate: false}

- name: Observe
  slotwise.kube.observe:
    optional: true
  become: true

- name: Check the input
  slotwise.kube.connect:
    goal: rejoin
  run_once: true  # noqa: run-once[task]

- name: Read what the control planes must have in common
  slotwise.kube.recover:
    step: inspect_for_rejoin
  become: true
  any_errors_fatal: true

- name: Decide
  slotwise.kube.decide:
    goal: rejoin
  run_once: true  # noqa: run-once[task]

- name: Bring the hosts back
  ansible.builtin.include_tasks: bring_back.yml
  when:
    - not ansible_check_mode
    - lookup('slotwise.kube.run', 'play', 'locked') | length > 0
