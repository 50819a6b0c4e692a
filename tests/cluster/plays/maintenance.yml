---
- name: Take nodes through maintenance
  hosts: "{{ nodes | default('kube_node') }}"
  strategy: slotwise.kube.rolling_slots
  gather_facts: false
  tasks:
    - name: Enter
      ansible.builtin.import_role:
        name: slotwise.kube.maintenance
        tasks_from: enter

    - name: Leave
      ansible.builtin.import_role:
        name: slotwise.kube.maintenance
        tasks_from: leave
