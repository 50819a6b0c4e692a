---
- name: Pass the operator's gates
  ansible.builtin.include_tasks: ../../converge/tasks/gate.yml
  loop: "{{ slotwise_after_uncordon.gates }}"
  loop_control: {loop_var: slotwise_gate, label: "{{ slotwise_gate.name }}"}
  vars: {slotwise_uncordoned_node: "{{ slotwise_after_uncordon.node }}"}
