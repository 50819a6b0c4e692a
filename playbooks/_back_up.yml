---
# The backup that comes before a run's first change, if it has one. It is not for running by itself.
- name: Back up
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'backup') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  any_errors_fatal: true
  # A run that is resumed must not replace the backup from before the first.
  vars: {slotwise_replaces_backup: false}
  tasks:
    - name: Back up
      ansible.builtin.import_role: {name: slotwise.kube.backup, rolespec_validate: false}
