---
- name: Change the cluster as a whole
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
    of_cluster: true
  loop: "{{ lookup('slotwise.kube.run', 'phases', 'add_ons') }}"
  loop_control: {label: "{{ item.label }}"}
  delegate_to: "{{ item.host | default(omit) }}"
  become: true
