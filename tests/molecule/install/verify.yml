---
- name: Check the joins from outside
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Look
      ansible.builtin.import_tasks: ../since_mark.yml

    - name: Both workers joined at the cluster's version, and no other host changed
      ansible.builtin.assert:
        that:
          - seen.now.versions.new2 == seen.now.versions.cp1
          - seen.now.versions.new3 == seen.now.versions.cp1
          - seen.changed | reject('match', 'new[23] ') == []
        fail_msg: "{{ seen | to_json }}"
