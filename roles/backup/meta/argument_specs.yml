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
