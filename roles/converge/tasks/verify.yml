---
- name: Wait for the node and its pods
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', 'verify') }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  become: true

- name: Pass the operator's gates
  ansible.builtin.include_tasks: gate.yml
  loop: "{{ slotwise_work.gates }}"
  loop_control: {loop_var: slotwise_gate, label: "{{ slotwise_gate.name }}"}

- name: Run the operator's last tasks
  ansible.builtin.include_tasks: "{{ slotwise_task_file }}"
  loop: "{{ slotwise_work.after }}"
  loop_control: {loop_var: slotwise_task_file}

- name: Uncordon, and record that the node is finished
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', 'finish') }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  become: true
