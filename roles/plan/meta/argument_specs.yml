---
argument_specs:
  main:
    short_description: Observe the hosts, decide what each needs, and print the plan
    description:
      - It changes nothing. The other roles go by its plan. It needs the linear strategy.
      - The variables that say what is wanted are listed in docs/variables.md, and are checked by this role.
    options:
      slotwise_goal:
        description: Which differences count. V(plan) shows those of both V(scale) and V(upgrade).
        type: str
        choices: [plan, scale, upgrade, remove, rotate, patch, balance]
        required: true
      slotwise_plan_file:
        description: Where to write the plan as JSON, on the controller.
        type: str
      slotwise_fail_on_drift:
        description: Whether V(plan) and check mode fail if there is anything to do.
        type: bool
