---
- name: Wait for the node and its pods
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [verify]}

- name: Pass the operator's gates
  ansible.builtin.include_tasks: gate.yml
  loop: "{{ slotwise_work.gates }}"
  loop_control: {loop_var: slotwise_gate, label: "{{ slotwise_gate.name }}"}

- name: Run the operator's last tasks
  ansible.builtin.include_tasks: "{{ slotwise_task_file }}"
  loop: "{{ slotwise_work.after }}"
  loop_control: {loop_var: slotwise_task_file}

- name: Uncordon, and record that the node is finished
  ansible.builtin.import_tasks: ../../plan/tasks/phases.yml
  vars: {slotwise_phases: [finish]}
