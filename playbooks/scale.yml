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

- name: Control planes
  ansible.builtin.import_playbook: _round.yml
  vars:
    slotwise_round: {title: "Join control planes, one at a time", hosts: control_planes, role: join, tasks: control_plane, serial: 1}

- name: Workers
  ansible.builtin.import_playbook: _round.yml
  vars:
    slotwise_round: {title: Join workers, hosts: workers, role: join, slots: false}

- name: Let the workers' local load balancers follow the control plane
  ansible.builtin.import_playbook: _load_balancers.yml
