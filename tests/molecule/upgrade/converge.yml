---
- name: Upgrade
  ansible.builtin.import_playbook: ../../../playbooks/upgrade.yml
  vars:
    kube_version: 1.34.3
    rolling_slots_window: 2
