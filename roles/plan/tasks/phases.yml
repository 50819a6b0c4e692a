---
# Runs the plan's steps for the phases in `slotwise_phases`. Every role that changes something imports this.
- name: "Run {{ slotwise_phases | join(', ') }}"
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
    of_cluster: "{{ 'add_ons' in slotwise_phases[0] }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', slotwise_phases) }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  become: true
