---
argument_specs:
  main:
    short_description: Take one node out of the cluster, in its slot
    description:
      - Internal. It carries out a part of the playbooks' plan, and may change in any release.
      - Drains it, removes its etcd member, resets the host and deletes the Node.
      - It takes no arguments, and does what the role plan has decided earlier in the run.
    options: {}
  leave:
    short_description: Only what follows the drain
    options: {}
  confirm:
    short_description: Ask for confirmation, under the linear strategy
    options:
      skip_confirmation:
        description: Whether to go on without asking.
        type: bool
