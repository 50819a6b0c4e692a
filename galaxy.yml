---
namespace: slotwise
name: kube
version: 0.3.0
readme: README.md
authors:
  - The slotwise.kube authors (@slotwise)
description: >-
  Scale, upgrade, patch, harden and back up kubeadm and Kubespray clusters, touching only the hosts that changed
license:
  - GPL-3.0-or-later
tags: [infrastructure, kubernetes, kubeadm, kubespray, upgrade]
repository: ""
dependencies: {}
build_ignore:
  - .*
  - "*.tar.gz"
  - "*__pycache__"
  - Makefile
  - ansible.cfg
  - playbooks/collections
  - pyproject.toml
  - tests
  - tools
