---
- name: Load the variables of implied groups
  ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: groups, rolespec_validate: false}

- name: Connect
  ansible.builtin.import_role: {name: slotwise.kube.connect, rolespec_validate: false}

- name: Give the order
  slotwise.kube.steer:
    order: "{{ slotwise_steer | default(omit) }}"
    group: "{{ slotwise_steer_group | default(omit) }}"
    node: "{{ slotwise_steer_node | default(omit) }}"
    reason: "{{ slotwise_steer_reason | default(omit) }}"
    force: "{{ slotwise_steer_force | default(omit) }}"
  run_once: true  # noqa: run-once[task]
