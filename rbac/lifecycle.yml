---
# With strategy.yml and maintenance.yml: plan, scale, upgrade and remove_node. Guard it as you would cluster-admin.
apiVersion: v1
kind: List
items:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: "slotwise:lifecycle"}
    rules:
      # Removing a node, and registering one again.
      - apiGroups: [""]
        resources: [nodes]
        verbs: [create, delete]
      # The local volumes that a removal would lose.
      - apiGroups: [""]
        resources: [persistentvolumes]
        verbs: [list]
      # The settings that a kubelet runs with (/configz).
      - apiGroups: [""]
        resources: [nodes/proxy]
        verbs: [get]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: "slotwise:lifecycle"}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slotwise:lifecycle"}
    subjects:
      - {kind: Group, name: "slotwise:lifecycle"}

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: "slotwise:lifecycle", namespace: kube-system}
    rules:
      # The cluster's configuration, and whether its network plugin is a client of etcd.
      - apiGroups: [""]
        resources: [configmaps]
        resourceNames: [kubeadm-config, kubelet-config, calico-config, cilium-config]
        verbs: [get]
      # kube-proxy's settings, CoreDNS's version, and the log of a pod of theirs that fails.
      - apiGroups: [""]
        resources: [configmaps]
        resourceNames: [kube-proxy]
        verbs: [get, patch]
      - apiGroups: [apps]
        resources: [deployments]
        resourceNames: [coredns]
        verbs: [get, patch]
      - apiGroups: [""]
        resources: [pods/log]
        verbs: [get]
      # kube-proxy's new image after an upgrade, and the rollout of its settings.
      - apiGroups: [apps]
        resources: [daemonsets]
        resourceNames: [kube-proxy]
        verbs: [patch]
      # The short-lived token of a join.
      - apiGroups: [""]
        resources: [secrets]
        verbs: [create, delete, deletecollection]
      # The certificates that kubeadm uploads for a new control plane, which we remove afterwards.
      - apiGroups: [""]
        resources: [secrets]
        resourceNames: [kubeadm-certs]
        verbs: [get]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: "slotwise:lifecycle", namespace: kube-system}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slotwise:lifecycle"}
    subjects:
      - {kind: Group, name: "slotwise:lifecycle"}

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: "slotwise:lifecycle", namespace: kube-public}
    rules:
      # The endpoint and CA that a new node is given.
      - apiGroups: [""]
        resources: [configmaps]
        resourceNames: [cluster-info]
        verbs: [get]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: "slotwise:lifecycle", namespace: kube-public}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slotwise:lifecycle"}
    subjects:
      - {kind: Group, name: "slotwise:lifecycle"}
