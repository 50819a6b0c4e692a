---
argument_specs:
  main:
    short_description: Do the work that disrupts nothing, on all hosts at once
    description:
      - Internal. It carries out a part of the playbooks' plan, and may change in any release.
      - Downloads, packages, images, etcd client certificates, labels and taints. It takes no slot.
      - It takes no arguments, and does what the role plan has decided earlier in the run.
    options: {}
