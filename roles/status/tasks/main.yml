---
- name: Ask the hosts
  ansible.builtin.import_tasks: read.yml

- name: Show the status
  ansible.builtin.import_tasks: show.yml
