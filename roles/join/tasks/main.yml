---
- name: Join
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', 'join') }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  become: true
  vars: {rolling_slots_step: joining}

- name: Wait for the new Node
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', 'joined') }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  become: true
  vars: {rolling_slots_step: verifying}
