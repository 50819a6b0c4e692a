---
# Joins the inventory's hosts that are not Nodes yet.
- name: Plan
  hosts: "{{ lookup('slotwise.kube.run', 'nodes') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars:
    slotwise_goal: scale
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: slotwise.kube.plan
        rolespec_validate: false

- name: Stage
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'stage') }}"
  gather_facts: false
  tasks:
    - name: Stage
      ansible.builtin.import_role:
        name: slotwise.kube.stage
        rolespec_validate: false

- name: Join control planes, one at a time
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'control_planes') }}"
  gather_facts: false
  strategy: "{{ slotwise_slots.strategy }}"
  vars_files: [vars/slots.yml]
  serial: 1
  tasks:
    - name: Join
      ansible.builtin.import_role:
        name: slotwise.kube.join
        tasks_from: control_plane
        rolespec_validate: false

- name: Join workers
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'joins') }}"
  gather_facts: false
  tasks:
    - name: Join
      ansible.builtin.import_role:
        name: slotwise.kube.join
        rolespec_validate: false

- name: Let the workers' local balancers follow the control plane
  ansible.builtin.import_playbook: _balancers.yml
