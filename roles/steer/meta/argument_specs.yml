---
argument_specs:
  main:
    short_description: Pause, resume or stop the rollouts on a cluster, or release one node
    description: The order reaches every run that keeps its slots in the cluster. Running hosts always finish.
    options:
      slotwise_steer:
        description: Required. V(pause), V(resume), V(stop) or V(release).
        type: raw
      slotwise_steer_group:
        description: Pause or resume only this inventory group. Resuming without it lifts every pause.
        type: raw
      slotwise_steer_node:
        description: >-
          The Node or inventory host to release from our Lease, cordon and C(slotwise.kube/waiting) taint.
          If it is unfinished, it is accepted as it is.
        type: raw
      slotwise_steer_reason:
        description: Shown with a pause or a stop, by C(status) and by the runs.
        type: raw
      slotwise_steer_force:
        description: Release the node although a live run holds it. False if not set.
        type: raw
