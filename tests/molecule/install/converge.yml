---
- name: Join a worker with each installation
  hosts: localhost
  gather_facts: false
  vars:
    lab: "{{ lookup('env', 'LAB_DIRECTORY') }}"
  tasks:
    - name: Run the playbook by its name
      ansible.builtin.command:
        argv:
          - env
          - --ignore-environment
          - PATH={{ lookup('env', 'PATH') }}
          - LANG=C.UTF-8
          - ANSIBLE_COLLECTIONS_PATH={{ lab }}/installed/{{ item.source }}
          - ansible-playbook
          - slotwise.kube.scale
          - --inventory={{ lab }}/inventory/hosts.yml
          - --inventory={{ playbook_dir }}/../spares.ini
          - --extra-vars=slotwise_plan_file={{ lab }}/marked-plan-{{ item.source }}.json
          - --limit={{ item.host }}
        chdir: /
      changed_when: true
      loop:
        - {source: tarball, host: new2}
        - {source: git, host: new3}
