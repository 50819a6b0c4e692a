---
# Joins the inventory's hosts that are not Nodes yet.
- name: Plan
  ansible.builtin.import_playbook: _plan.yml
  vars: {slotwise_planning: {goal: scale}}

- name: Stage
  hosts: "{{ lookup('slotwise.kube.run', 'play', 'stage') }}"
  gather_facts: false
  tasks:
    - name: Stage
      block:
        - name: Stage
          ansible.builtin.import_role: {name: slotwise.kube.stage, rolespec_validate: false}
      rescue:
        - name: Say what stays on the host
          ansible.builtin.fail:
            msg: "{{ lookup('slotwise.kube.run', 'work').after_failed_staging }}"

- name: Control planes
  ansible.builtin.import_playbook: _round.yml
  vars:
    slotwise_round: {title: Control planes and etcd, hosts: control_planes, role: join, tasks: control_plane, serial: 1}

- name: Workers
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Join workers, hosts: workers, role: join, slots: false}}

- name: Update the endpoints in local load balancers and API servers
  ansible.builtin.import_playbook: _update_endpoints.yml
