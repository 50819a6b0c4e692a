---
- name: Check the upgrade from outside
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Look
      ansible.builtin.import_tasks: ../since_mark.yml

    - name: Every member runs the new version
      ansible.builtin.assert:
        that: (['cp1', 'w1', 'w2', 'w3'] | map('extract', seen.now.versions) | unique) == ['1.34.3']
        fail_msg: "{{ seen.now.versions | to_json }}"

    - name: Every pod was evicted, and never with fewer than three left Ready
      ansible.builtin.assert:
        that:
          - seen.ready_after_each_eviction.web | length >= 4
          - seen.ready_after_each_eviction.web | min >= 3
          - seen.api_writes | select('match', 'delete pods web') == []
        fail_msg: "{{ seen.ready_after_each_eviction | to_json }}"

    - name: The control plane went first, and each Node was uncordoned once, at the new version
      ansible.builtin.assert:
        that:
          - seen.cordons[:2] == ['cordon cp1', 'uncordon cp1 at v1.34.3']
          - seen.cordons[2:] | sort == ['cordon w1', 'cordon w2', 'uncordon w1 at v1.34.3', 'uncordon w2 at v1.34.3']
        fail_msg: "{{ seen.cordons | to_json }}"

    - name: Only the operator's cordon is left
      ansible.builtin.assert:
        that: seen.now.cordoned == ['w3']
        fail_msg: "{{ seen.now.cordoned | to_json }}"
