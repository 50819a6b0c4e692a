---
argument_specs:
  main:
    short_description: Write etcd's data, the PKI and the control plane's files to one file on the controller
    description: It disrupts nothing, and needs no API. It needs the linear strategy.
    options:
      slotwise_backup_file:
        description: The file, or a directory in which to make one with the time in its name.
        type: str
        required: true
      slotwise_backup_recipients:
        description: Public keys of age or SSH to encrypt it to.
        type: raw
      slotwise_backup_keep:
        description: How many of this cluster's good backups stay in the directory. By default all do.
        type: int
      slotwise_cluster_name:
        description: The cluster's name in the file's name. By default it is kubeadm's, with the API's address.
        type: str
