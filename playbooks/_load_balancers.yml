---
# The last part of scale and remove_node. It is not for running by itself.
- name: Check the workers' local load balancers
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'load_balanced') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars:
    slotwise_goal: balance
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: slotwise.kube.plan
        rolespec_validate: false

- name: Workers
  ansible.builtin.import_playbook: _round.yml
  vars:
    slotwise_round: {title: Restart those that differ, hosts: load_balancers}
