---
- name: "Wait for the gate {{ slotwise_gate.name }}"
  slotwise.kube.gate:
    position: "{{ slotwise_gate.position }}"
    uncordoned_node: "{{ slotwise_uncordoned_node | default(omit) }}"
  delegate_to: "{{ slotwise_gate.delegate_to }}"
  become: "{{ slotwise_gate.delegate_to != 'localhost' }}"
  register: slotwise_gate_result
  until: slotwise_gate_result.passed | default(false)
  retries: "{{ slotwise_gate.retries }}"
  delay: "{{ slotwise_gate.delay }}"
  timeout: "{{ slotwise_gate.limit }}"
  vars: {rolling_slots_step: "gate {{ slotwise_gate.name }}"}
