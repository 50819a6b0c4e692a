---
- name: Check that the second run did nothing
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Look
      ansible.builtin.import_tasks: ../since_mark.yml

    - name: It looked at every member, and changed no process, pod, file or API object
      ansible.builtin.assert:
        that:
          - seen.contacted == ['cp1', 'w1', 'w2', 'w3']
          - seen.changed == []
          - seen.api_writes == []
        fail_msg: "{{ seen | to_json }}"
