---
# Proves that `slotwise_backup_file` would restore. It changes nothing in the cluster, and leaves nothing behind.
- name: Verify a backup
  # The hosts only lend their variables. The first etcd member that answers is used, whatever --limit.
  hosts: "{{ lookup('slotwise.kube.run', 'nodes') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Load the variables of implied groups
      ansible.builtin.import_role: {name: slotwise.kube.connect, tasks_from: groups, rolespec_validate: false}

    - name: Open the backup, and start a throw-away etcd on it
      slotwise.kube.try_backup:
        step: "{{ item.step }}"
      loop: "{{ lookup('slotwise.kube.run', 'verification_steps') }}"
      delegate_to: "{{ item.host | default(omit) }}"
      become: true
      run_once: true  # noqa: run-once[task]
