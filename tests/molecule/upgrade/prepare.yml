---
- name: Start a budgeted workload, and cordon a worker by hand
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Prepare the cluster
      ansible.builtin.command: "{{ item }}"
      changed_when: true
      loop:
        - python -m tools.lab workload web --replicas 4 --start-seconds 2 --nodes w1 w2 w3
        - "{{ lookup('env', 'LAB_KUBECTL') }} cordon w3"
        - python -m tools.lab mark
