---
- name: Work on three hosts, the second four times as long as the others
  hosts: w1:w2:w3
  gather_facts: false
  strategy: slotwise.kube.rolling_slots
  vars:
    rolling_slots_window: 2
    rolling_slots_kubeconfig: "{{ lookup('env', 'LAB_DIRECTORY') }}/kubeconfig"
    seconds: {w1: 5, w2: 20, w3: 5}
  tasks:
    - name: Start
      ansible.builtin.shell: date +%s.%N >/run/window
      changed_when: true

    - name: Work
      ansible.builtin.shell: sleep {{ seconds[inventory_hostname] }}; date +%s.%N >>/run/window
      changed_when: true
