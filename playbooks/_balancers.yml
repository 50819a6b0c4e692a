---
# The last part of scale and remove_node. It is not for running by itself.
- name: Check the workers' local balancers
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'balanced') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars:
    slotwise_goal: balance
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: slotwise.kube.plan
        rolespec_validate: false

- name: Restart those that differ
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'balancers') }}"
  gather_facts: false
  strategy: "{{ slotwise_slots.strategy }}"
  vars_files: [vars/slots.yml]
  tasks:
    - name: Converge
      ansible.builtin.import_role:
        name: slotwise.kube.converge
        rolespec_validate: false
