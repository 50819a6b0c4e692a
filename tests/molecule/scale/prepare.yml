---
- name: Power a worker off
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Prepare the cluster
      ansible.builtin.command: python -m tools.lab {{ item }}
      changed_when: true
      loop: [settle, stop w2, mark]
