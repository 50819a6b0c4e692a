---
- name: Check the join from outside
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Look
      ansible.builtin.import_tasks: ../since_mark.yml

    - name: The new worker is a schedulable Node at the cluster's version
      ansible.builtin.assert:
        that:
          - seen.now.versions.new1 == seen.now.versions.cp1
          - seen.now.cordoned == []
          - "'new1 process kubelet' in seen.changed"
        fail_msg: "{{ seen.now | to_json }}"

    - name: No other host's processes, pods or files changed, nor any ConfigMap
      ansible.builtin.assert:
        that: others == []
        fail_msg: "{{ others | to_json }}"
      vars:
        others: "{{ seen.changed | reject('match', 'new1 ') }}"

    - name: The dead worker was never contacted
      ansible.builtin.assert:
        that: "'new1' in seen.contacted and 'w2' not in seen.contacted"
        fail_msg: "{{ seen.contacted | to_json }}"
