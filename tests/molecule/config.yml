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
scenario:
  test_sequence: [prepare, converge, verify]
