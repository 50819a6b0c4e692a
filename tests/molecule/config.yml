---
# Shared by all scenarios. `python -m tests.molecule` creates and destroys the hosts.
prerun: false
ansible:
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/playbooks/collections
  cfg:
    defaults:
      forks: 20
  executor:
    args:
      ansible_playbook:
        - --inventory=${LAB_DIRECTORY}/inventory/hosts.yml
        - --extra-vars=slotwise_plan_file=${LAB_DIRECTORY}/marked-plan.json
scenario:
  test_sequence: [prepare, converge, verify]
