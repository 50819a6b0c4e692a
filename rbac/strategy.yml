---
# The strategy in a play of your own that does not drain; also `status`, and steer's pause, resume and stop.
apiVersion: v1
kind: List
items:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: "slotwise:strategy"}
    rules:
      # A node that is NotReady, or that we left cordoned, uses a slot.
      - apiGroups: [""]
        resources: [nodes]
        verbs: [list, watch]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: "slotwise:strategy"}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slotwise:strategy"}
    subjects:
      - {kind: Group, name: "slotwise:strategy"}
      - {kind: Group, name: "slotwise:maintenance"}
      - {kind: Group, name: "slotwise:lifecycle"}

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: "slotwise:strategy", namespace: kube-system}
    rules:
      # The slots, pauses and stops.
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        verbs: [get, list, create, update, delete]
      # The history of runs.
      - apiGroups: [""]
        resources: [configmaps]
        resourceNames: [slotwise-history]
        verbs: [get, create, patch]
      # A node that kured is rebooting uses a slot: its lock is on its DaemonSet.
      - apiGroups: [apps]
        resources: [daemonsets]
        resourceNames: [kured]
        verbs: [get]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: "slotwise:strategy", namespace: kube-system}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slotwise:strategy"}
    subjects:
      - {kind: Group, name: "slotwise:strategy"}
      - {kind: Group, name: "slotwise:maintenance"}
      - {kind: Group, name: "slotwise:lifecycle"}

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: "slotwise:strategy", namespace: default}
    rules:
      # Kubernetes keeps the Events of Nodes in this namespace.
      - apiGroups: [""]
        resources: [events]
        verbs: [create]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: "slotwise:strategy", namespace: default}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "slotwise:strategy"}
    subjects:
      - {kind: Group, name: "slotwise:strategy"}
      - {kind: Group, name: "slotwise:maintenance"}
      - {kind: Group, name: "slotwise:lifecycle"}
