---
- name: Remember the upgraded cluster
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Let it come to rest, and mark it
      ansible.builtin.command: python -m tools.lab {{ item }}
      changed_when: true
      loop: [settle, mark]

- name: Upgrade again
  ansible.builtin.import_playbook: converge.yml
