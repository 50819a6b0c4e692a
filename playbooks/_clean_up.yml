---
# The last play of a run. It is not for running by itself.
- name: Clean up
  hosts: "{{ lookup('slotwise.kube.run', 'cleaners') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Remove what dead runs left
      slotwise.kube.clean_up:
      run_once: true  # noqa: run-once[task]
