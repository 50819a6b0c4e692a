---
argument_specs:
  main:
    short_description: Bring the hosts that a restore left out into the restored cluster
    description: Internal. Use the playbook C(slotwise.kube.rejoin).
    options: {}
