---
- name: Scale
  ansible.builtin.import_playbook: ../../../playbooks/scale.yml
