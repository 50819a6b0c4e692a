---
- name: Reboot the host
  ansible.builtin.reboot:
    reboot_timeout: "{{ [600, slotwise_work.timeout | int] | max }}"
  vars:
    rolling_slots_step: rebooting

- name: Wait for its kubelet
  slotwise.kube.on_node:
    step: settle
