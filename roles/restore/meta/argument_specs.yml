---
argument_specs:
  main:
    short_description: Restore etcd and the control plane from a backup
    description: Internal. Use the playbook C(slotwise.kube.restore).
    options:
      slotwise_backup_file:
        description: A backup or an etcd snapshot on the controller, or one of our snapshots on a host.
        type: str
        required: true
