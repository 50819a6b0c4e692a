---
# The first play of a run: `slotwise_planning` has its goal and its hosts. It is not for running by itself.
- name: "{{ slotwise_planning.title | default('Plan') }}"
  hosts: "{{ lookup('slotwise.kube.run', slotwise_planning.hosts | default('nodes')) }}"
  gather_facts: false
  strategy: ansible.builtin.linear
  vars: {slotwise_goal: "{{ slotwise_planning.goal }}"}
  tasks:
    - name: Plan
      ansible.builtin.import_role: {name: slotwise.kube.plan, rolespec_validate: false}
