---
- name: Load the variables of their implied groups
  ansible.builtin.import_role:
    name: slotwise.kube.connect
    tasks_from: groups
    rolespec_validate: false
    allow_duplicates: true

- name: Observe them, until one has answered
  slotwise.kube.observe:
    purpose: reference
  loop: "{{ lookup('slotwise.kube.run', 'others') }}"
  delegate_to: "{{ item }}"
  become: true
