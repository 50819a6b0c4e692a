---
- name: Ask the lab what it saw
  ansible.builtin.command: python -m tests.lab since-mark
  changed_when: false
  register: report

- name: Keep the answer
  ansible.builtin.set_fact:
    seen: "{{ report.stdout | from_json }}"

- name: No Lease or token is left
  ansible.builtin.assert:
    that: seen.now.leftovers == []
    fail_msg: "{{ seen.now.leftovers | to_json }}"
    quiet: true
