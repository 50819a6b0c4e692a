---
# Import this as a role, for end_role to end. That saves the fork for each host that the `when` below costs.
- name: Go on if the API is up
  ansible.builtin.meta: end_role
  when:
    # With `--skip-tags always`, ansible-core 2.19 and later drop the mark of a role's end, and end_role crashes.
    - ansible_skip_tags | length == 0
    - not lookup('slotwise.kube.run', 'is_offline')

- name: Work from the hosts alone
  ansible.builtin.include_tasks: offline.yml
  when: lookup('slotwise.kube.run', 'is_offline')
