---
# As an operator may have written it for 0.1.0: the roles, in plays of their own.
- name: Plan, stage and join
  hosts: new1
  gather_facts: false
  vars:
    slotwise_goal: "{{ goal }}"
  roles: [slotwise.kube.plan, slotwise.kube.stage]
  tasks:
    - name: Join
      ansible.builtin.import_role:
        name: slotwise.kube.join
      when: goal == 'scale'

- name: Change or remove
  hosts: new1
  gather_facts: false
  strategy: slotwise.kube.rolling_slots
  roles:
    - role: slotwise.kube.converge
      when: goal == 'upgrade'
    - role: slotwise.kube.remove
      when: goal == 'remove'
