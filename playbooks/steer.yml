---
# Pauses, resumes or stops the rollouts on the cluster, or releases one node: -e slotwise_steer=ORDER
- name: Steer
  # The hosts only lend their variables and credentials. Whatever the inventory or --limit, there must be one.
  hosts: >-
    {{ 'all' if ansible_limit is defined else
       groups.kube_control_plane | default(groups['kube-master']) | default(groups.all[:1])
       | default('localhost', true) }}
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Steer
      ansible.builtin.import_role: {name: slotwise.kube.steer, rolespec_validate: false}
