---
# Brings the hosts that a restore left out into the restored cluster, and sets their old data aside.
- name: Rejoin
  hosts: "{{ lookup('slotwise.kube.run', 'control_planes_and_etcd') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars: {slotwise_goal: rejoin}
  tasks:
    - name: Rejoin
      ansible.builtin.import_role: {name: slotwise.kube.rejoin, rolespec_validate: false}
