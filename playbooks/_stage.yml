---
# What needs no slot, on all hosts at once. It is not for running by itself.
- name: Stage, outside the slots
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'stage') }}"
  # A change that needs no slot is proven on one host, before all others get it at once.
  serial: "{{ [1] * (lookup('slotwise.kube.run', 'play', 'first_to_stage') | length) + ['100%'] }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Stage
      ansible.builtin.import_role: {name: slotwise.kube.stage, rolespec_validate: false}
