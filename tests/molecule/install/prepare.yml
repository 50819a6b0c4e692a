---
- name: Install the collection in two ways
  hosts: localhost
  gather_facts: false
  vars:
    checkout: "{{ lookup('env', 'MOLECULE_PROJECT_DIRECTORY') }}"
    elsewhere: "{{ lookup('env', 'LAB_DIRECTORY') }}/installed"
    galaxy: "{{ lookup('file', checkout ~ '/galaxy.yml') | from_yaml }}"
  tasks:
    - name: Build the tarball
      ansible.builtin.command:
        argv: [ansible-galaxy, collection, build, --force, --output-path, "{{ elsewhere }}", "{{ checkout }}"]
      changed_when: true

    - name: Install
      ansible.builtin.command:
        argv: [ansible-galaxy, collection, install, --force, "{{ item.value }}"]
      environment:
        ANSIBLE_COLLECTIONS_PATH: "{{ elsewhere }}/{{ item.key }}"
      changed_when: true
      with_dict:
        tarball: "{{ elsewhere }}/slotwise-kube-{{ galaxy.version }}.tar.gz"
        git: git+file://{{ checkout }}

    - name: Mark the cluster
      ansible.builtin.command: python -m tools.lab mark
      changed_when: true
