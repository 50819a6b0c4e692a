---
# A play of your own that drains. The playbook slotwise.kube.patch does this job with less disruption.
# ansible-playbook -i INVENTORY examples/patch_os.yml -e rolling_slots_kubeconfig=~/.kube/config
- name: Patch and reboot the workers, as many at once as the window and the PodDisruptionBudgets allow
  hosts: kube_node:!kube_control_plane
  strategy: slotwise.kube.rolling_slots
  gather_facts: false
  become: true
  tasks:
    - {name: Drain, ansible.builtin.import_role: {name: slotwise.kube.maintenance, tasks_from: enter}}
    - {name: Patch, ansible.builtin.apt: {upgrade: safe, update_cache: true}}
    - {name: Reboot, ansible.builtin.reboot: {}}
    - {name: Uncordon, ansible.builtin.import_role: {name: slotwise.kube.maintenance, tasks_from: leave}}
