---
- name: "Wait for the gate {{ slotwise_gate.name }}"  # noqa: command-instead-of-shell
  ansible.builtin.shell:
    cmd: "{{ slotwise_gate.command }}"
  environment:
    SLOTWISE_NODE: "{{ slotwise_work.node }}"
  delegate_to: "{{ slotwise_gate.delegate_to }}"
  become: "{{ slotwise_gate.delegate_to != 'localhost' }}"
  register: slotwise_gate_result
  until: slotwise_gate_result.rc | default(1) == 0
  retries: "{{ slotwise_gate.retries }}"
  delay: "{{ slotwise_gate.delay }}"
  timeout: "{{ slotwise_gate.limit }}"
  changed_when: false
  vars: {rolling_slots_step: "gate {{ slotwise_gate.name }}"}
