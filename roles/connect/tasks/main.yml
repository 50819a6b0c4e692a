---
- name: Ask a control plane outside the play
  slotwise.kube.observe:
    purpose: reference
  loop: "{{ lookup('slotwise.kube.run', 'control_planes') }}"
  delegate_to: "{{ item }}"
  become: true
  run_once: true  # noqa: run-once[task]

- name: Read again the variables that depend on the layout
  ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: kubespray_defaults, rolespec_validate: false}

- name: Check the input and reach the API
  slotwise.kube.connect:
    goal: "{{ slotwise_goal | default(omit) }}"
  run_once: true  # noqa: run-once[task]
