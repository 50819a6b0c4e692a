---
# A new worker joins while another is down, and nothing that existed is touched.
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${LAB_DIRECTORY}/inventory/hosts.yml
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/../spares.ini
        - --extra-vars=slotwise_plan_file=${LAB_DIRECTORY}/marked-plan.json
        - --limit=new1,localhost
scenario:
  test_sequence: [prepare, converge, verify, cleanup]
