---
# Removes the hosts named by `-e node=a,b`.
- name: Plan
  hosts: "{{ lookup('slotwise.kube.run', 'leaving') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars:
    slotwise_goal: remove
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: slotwise.kube.plan
        rolespec_validate: false

    - name: Confirm
      ansible.builtin.import_role:
        name: slotwise.kube.remove
        tasks_from: confirm
        rolespec_validate: false

- name: Remove
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'slots') }}"
  gather_facts: false
  strategy: "{{ slotwise_slots.strategy }}"
  vars_files: [vars/slots.yml]
  tasks:
    - name: Remove
      ansible.builtin.import_role:
        name: slotwise.kube.remove
        rolespec_validate: false

- name: Let the workers' local balancers follow the control plane
  ansible.builtin.import_playbook: _balancers.yml
