---
# Shows what scale and upgrade would do, and changes nothing.
- name: Plan
  hosts: "{{ lookup('slotwise.kube.run', 'nodes') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars:
    slotwise_goal: plan
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: slotwise.kube.plan
        rolespec_validate: false
