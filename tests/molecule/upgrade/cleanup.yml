---
- name: Leave the cluster to the next scenario
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Lift the cordon
      ansible.builtin.command: "{{ lookup('env', 'LAB_KUBECTL') }} uncordon w3"
      changed_when: true
