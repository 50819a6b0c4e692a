---
- name: Leave the cluster
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', 'leave') }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  vars: {rolling_slots_step: removing}
