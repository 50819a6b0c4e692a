---
- name: Download on the controller
  delegate_to: localhost
  # The first host downloads, and the others find the file with the right checksum.
  throttle: 1
  vars:
    ansible_become: false
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  block:
    - name: Make the cache
      ansible.builtin.file:
        path: "{{ slotwise_work.download_cache }}"
        state: directory
        mode: u=rwx,go-w

    - name: Download and verify
      ansible.builtin.get_url:
        url: "{{ item.url }}"
        dest: "{{ item.cache }}"
        checksum: "{{ item.checksum }}"
        tmp_dest: "{{ slotwise_work.download_cache }}"
        mode: "0644"
        timeout: 60
      loop: "{{ slotwise_work.downloads }}"
      loop_control: {label: "{{ item.cache | basename }}"}
      retries: 2
      delay: 1

- name: Copy to the host
  ansible.builtin.copy:
    src: "{{ item.cache | expanduser }}"
    dest: "{{ item.dest }}"
    owner: root
    mode: "0755"
  loop: "{{ slotwise_work.downloads }}"
  loop_control: {label: "{{ item.cache | basename }}"}
  diff: false
