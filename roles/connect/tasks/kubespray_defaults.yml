---
# Import this as a role, for end_role to end. That saves the fork for each host that the `when` below costs.
- name: Go on unless a default of Kubespray's differs on this layout
  ansible.builtin.meta: end_role
  when:
    # With `--skip-tags always`, ansible-core 2.19 and later drop the mark of a role's end, and end_role crashes.
    - ansible_skip_tags | length == 0
    - not lookup('slotwise.kube.run', 'must_read_again')

- name: Observe with the layout's paths
  slotwise.kube.observe:
    optional: "{{ slotwise_goal | default('') in ['scale', 'remove'] }}"
  become: true
  when: lookup('slotwise.kube.run', 'must_read_again')
