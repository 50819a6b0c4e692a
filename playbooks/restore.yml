---
# Takes etcd and the control plane back to `slotwise_backup_file`.
- name: Restore
  hosts: "{{ lookup('slotwise.kube.run', 'nodes') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars: {slotwise_goal: restore}
  tasks:
    - name: Restore
      ansible.builtin.import_role: {name: slotwise.kube.restore, rolespec_validate: false}
