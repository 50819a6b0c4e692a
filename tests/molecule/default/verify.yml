---
- name: Check the order of events by the hosts' own record
  hosts: w1:w2:w3
  gather_facts: false
  tasks:
    - name: Read when the host started and ended
      ansible.builtin.command: cat /run/window
      changed_when: false
      register: record

    - name: The third host took the first one's slot, and was done before the second
      ansible.builtin.assert:
        that:
          - w2[0] < w1[1]
          - w1[1] < w3[0]
          - w3[1] < w2[1]
        fail_msg: "w1 {{ w1 }}, w2 {{ w2 }}, w3 {{ w3 }}"
      vars:
        w1: "{{ hostvars.w1.record.stdout_lines | map('float') }}"
        w2: "{{ hostvars.w2.record.stdout_lines | map('float') }}"
        w3: "{{ hostvars.w3.record.stdout_lines | map('float') }}"
      when: inventory_hostname == 'w1'
