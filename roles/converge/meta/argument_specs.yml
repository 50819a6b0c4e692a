---
argument_specs:
  main:
    short_description: Bring one node to the inventory, in its slot
    description:
      - Internal. It carries out a part of the playbooks' plan, and may change in any release.
      - Re-checks, drains if the level needs it, applies, verifies and uncordons.
      - It takes no arguments, and does what the role plan has decided earlier in the run.
    options: {}
  add_ons:
    short_description: Internal. The steps for the cluster as a whole, after all nodes
    options: {}
