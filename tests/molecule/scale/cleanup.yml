---
- name: Leave the cluster to the next scenario
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Power the worker on
      ansible.builtin.command: python -m tools.lab {{ item }}
      changed_when: true
      loop: [start w2, settle]
