---
- name: Reboot a node in maintenance
  hosts: vm1
  strategy: slotwise.kube.rolling_slots
  gather_facts: false
  tasks:
    - name: Enter
      ansible.builtin.import_role: {name: slotwise.kube.maintenance, tasks_from: enter}
    - name: Reboot
      ansible.builtin.reboot:
    - name: Leave
      ansible.builtin.import_role: {name: slotwise.kube.maintenance, tasks_from: leave}
