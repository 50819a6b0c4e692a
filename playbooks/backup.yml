---
# Writes etcd's data, the PKI and the control plane's files to `slotwise_backup_file` on the controller.
- name: Back up
  # The hosts only lend their variables. Every control plane and etcd member is asked, whatever --limit.
  hosts: "{{ lookup('slotwise.kube.run', 'nodes') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Back up
      ansible.builtin.import_role: {name: slotwise.kube.backup, rolespec_validate: false}
