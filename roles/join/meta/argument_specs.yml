---
argument_specs:
  main:
    short_description: Join a staged host to the cluster
    description:
      - Internal. It carries out a part of the playbooks' plan, and may change in any release.
      - Joins with a token that lives only as long as the join, and waits for Ready.
      - It takes no arguments, and does what the role plan has decided earlier in the run.
    options: {}
  control_plane:
    short_description: The same for a control plane, in its slot
    options: {}
