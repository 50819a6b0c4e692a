---
# Doing nothing here would let the play go on to work on a node that was never drained.
- name: Refuse to guess the direction
  ansible.builtin.fail:
    msg: >-
      Import slotwise.kube.maintenance twice: with `tasks_from: enter` before the work,
      and with `tasks_from: leave` after it.
