---
- name: Take the lock of each control plane and etcd member
  slotwise.kube.recover:
    step: lock
  loop: "{{ lookup('slotwise.kube.run', 'play', 'locked') }}"
  delegate_to: "{{ item }}"
  run_once: true  # noqa: run-once[task]
