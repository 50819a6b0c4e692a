---
# Brings the nodes to the inventory, each with the least disruption that will do.
- name: Plan
  hosts: "{{ lookup('slotwise.kube.run', 'nodes') }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars:
    slotwise_goal: upgrade
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: slotwise.kube.plan
        rolespec_validate: false

- name: Stage, outside the slots
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'stage') }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Stage
      ansible.builtin.import_role:
        name: slotwise.kube.stage
        rolespec_validate: false

- name: Workers that an earlier run left unfinished
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'unfinished') }}"
  gather_facts: false
  strategy: "{{ slotwise_slots.strategy }}"
  vars_files: [vars/slots.yml]
  tasks:
    - name: Converge
      ansible.builtin.import_role:
        name: slotwise.kube.converge
        rolespec_validate: false

- name: Control planes, one at a time
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'control_planes') }}"
  gather_facts: false
  strategy: "{{ slotwise_slots.strategy }}"
  vars_files: [vars/slots.yml]
  serial: 1
  tasks:
    - name: Converge
      ansible.builtin.import_role:
        name: slotwise.kube.converge
        rolespec_validate: false

- name: Workers, through the window
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'workers') }}"
  gather_facts: false
  strategy: "{{ slotwise_slots.strategy }}"
  vars_files: [vars/slots.yml]
  tasks:
    - name: Converge
      ansible.builtin.import_role:
        name: slotwise.kube.converge
        rolespec_validate: false

- name: Add-ons
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'kube_proxy') }}"
  gather_facts: false
  tasks:
    - name: Move kube-proxy to the new version
      slotwise.kube.on_cluster:
        step: move_kube_proxy
