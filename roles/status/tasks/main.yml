---
- name: Load the variables of implied groups
  ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: groups, rolespec_validate: false}

- name: Read the control plane's certificates
  slotwise.kube.observe:
    purpose: status
  become: true
  when: "'kube_control_plane' in group_names"

- name: Connect
  ansible.builtin.import_role: {name: slotwise.kube.connect, rolespec_validate: false}

- name: Show the status
  slotwise.kube.status:
    file: "{{ slotwise_status_file | default(omit) }}"
  run_once: true  # noqa: run-once[task]
