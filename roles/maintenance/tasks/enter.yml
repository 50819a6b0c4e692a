---
- name: Cordon and drain
  slotwise.kube.drain:
  vars: {rolling_slots_step: draining}
