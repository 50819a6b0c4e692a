---
- name: Ask the lab what it saw
  ansible.builtin.command: python -m tools.lab since-mark
  changed_when: false
  register: report

- name: Keep the answer
  ansible.builtin.set_fact:
    seen: "{{ report.stdout | from_json }}"

- name: All that changed was in the plan, and all that was in it happened
  ansible.builtin.assert:
    that: seen.unannounced + seen.announced_and_not_done == []
    fail_msg: "{{ [seen.unannounced, seen.announced_and_not_done] | to_json }}"
    quiet: true

- name: No Lease or token is left
  ansible.builtin.assert:
    that: seen.now.leftovers == []
    fail_msg: "{{ seen.now.leftovers | to_json }}"
    quiet: true
