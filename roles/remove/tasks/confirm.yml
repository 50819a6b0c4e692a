---
- name: Have the removal confirmed
  ansible.builtin.import_tasks: ../../plan/tasks/confirm.yml
  vars:
    slotwise_leaving: "{{ lookup('slotwise.kube.run', 'play', 'removals') }}"
    slotwise_question: "Type yes to remove {{ slotwise_leaving | join(', ') }} from the cluster"
    slotwise_asks: "{{ slotwise_leaving | length > 0 }}"
