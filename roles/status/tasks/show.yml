---
- name: Connect
  ansible.builtin.import_role: {name: slotwise.kube.connect, rolespec_validate: false}

- name: Show the status
  slotwise.kube.status:
    file: "{{ slotwise_status_file | default(omit) }}"
  run_once: true  # noqa: run-once[task]
