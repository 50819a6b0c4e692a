"""A control plane's components: their release, their settings, and kubeadm-config, which follows them."""
