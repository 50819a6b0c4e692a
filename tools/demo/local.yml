---
- name: Six hosts, two slots
  hosts: all
  gather_facts: false
  connection: local
  strategy: slotwise.kube.rolling_slots
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
    rolling_slots_window: 2
  tasks:
    - name: Maintain {{ inventory_hostname }}
      ansible.builtin.command: sleep {{ 8 if inventory_hostname == 'host2' else 1 }}
      changed_when: true
