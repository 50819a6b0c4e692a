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
      ansible.builtin.import_role: {name: slotwise.kube.plan, rolespec_validate: false}

    - name: Confirm
      ansible.builtin.import_role: {name: slotwise.kube.remove, tasks_from: confirm, rolespec_validate: false}

- name: Remove
  ansible.builtin.import_playbook: _round.yml
  vars: {slotwise_round: {title: Remove, hosts: removals, role: remove}}

- name: Update the endpoints in local load balancers and API servers
  ansible.builtin.import_playbook: _update_endpoints.yml
