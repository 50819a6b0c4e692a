---
argument_specs:
  main:
    short_description: Take etcd and the control plane back to a backup
    description: It is the playbook restore's own role, and is internal.
    options:
      slotwise_backup_file:
        description: A backup or an etcd snapshot on the controller, or one of our snapshots on a host.
        type: str
        required: true
