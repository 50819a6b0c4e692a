---
- name: Wait for a slot
  slotwise.kube.acquire:

- name: Work in the slot
  become: true
  block:
    - name: Check again
      slotwise.kube.observe:
        purpose: recheck

    - name: Check that etcd keeps its quorum
      slotwise.kube.run_steps:
        steps: "{{ item.steps }}"
      loop: "{{ lookup('slotwise.kube.run', 'phases', 'check') }}"
      loop_control: {label: "{{ item.label }}"}
      delegate_to: "{{ item.host | default(omit) }}"

    - name: Cordon, drain, and wait for volumes to detach
      slotwise.kube.drain:
      when: slotwise_work.drain
      vars: {rolling_slots_step: draining}

    - name: Leave
      ansible.builtin.import_tasks: leave.yml
  always:
    - name: Free the slot
      slotwise.kube.release:
