---
argument_specs:
  main:
    short_description: Connect to the cluster's API
    description:
      - Internal. It carries out a part of the playbooks' plan, and may change in any release.
      - Uses the kubeconfig that is given, after checking that it is for the hosts' cluster. With none, it borrows the
        credentials of the first control plane that answers, for the length of the run.
    options:
      rolling_slots_kubeconfig:
        description: A kubeconfig on the controller.
        type: str
      rolling_slots_context:
        description: The context to use in it, if not its current one.
        type: str
      slotwise_goal:
        description: If set, the cluster is also read, for the role plan.
        type: str
        choices: [plan, scale, upgrade, remove, balance]
  groups:
    short_description: Load the group_vars of the groups that Kubespray makes at run time
    options: {}
