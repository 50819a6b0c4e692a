"""etcd: the release and the certificates of members on hosts, its clients' certificates, and its upkeep."""
