---
- name: Release the host's lock
  slotwise.kube.recover:
    step: unlock
    completed: "{{ slotwise_completed | default(false) }}"
  when: inventory_hostname in lookup('slotwise.kube.run', 'play', 'locked')
