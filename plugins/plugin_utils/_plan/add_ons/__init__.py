"""What the rollouts of kube-proxy and CoreDNS share."""
