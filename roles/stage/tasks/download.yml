---
- name: Download and verify
  ansible.builtin.get_url:
    url: "{{ item.url }}"
    dest: "{{ item.dest }}"
    checksum: "{{ item.checksum }}"
    tmp_dest: /var/tmp
    owner: root
    mode: "0755"
    timeout: 60
  loop: "{{ slotwise_work.downloads }}"
  loop_control: {label: "{{ item.cache | basename }}"}
  retries: 2
  delay: 1
  # Or the module warns that it has made ~/.ansible/tmp.
  vars: {ansible_remote_tmp: /var/tmp}
