---
# With strategy.yml: the maintenance role, the actions drain and uncordon, and steer's release.
apiVersion: v1
kind: List
items:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: "slotwise:maintenance"}
    rules:
      # The cordon, the records of a drain, and the taint slotwise.kube/waiting.
      - apiGroups: [""]
        resources: [nodes]
        verbs: [get, patch]
      # What runs on a node, and whether it can move now.
      - apiGroups: [""]
        resources: [pods]
        verbs: [list, watch]
      # The PodDisruptionBudgets that decide that.
      - apiGroups: [policy]
        resources: [poddisruptionbudgets]
        verbs: [list, watch]
      # Eviction honours PodDisruptionBudgets. Plain deletion, for drain_fallback_enabled, is not granted.
      - apiGroups: [""]
        resources: [pods/eviction]
        verbs: [create]
      # A drain skips a DaemonSet's pod only if that DaemonSet still exists.
      - apiGroups: [apps]
        resources: [daemonsets]
        verbs: [get]
      # Whether a pod's volume ties it to its node.
      - apiGroups: [""]
        resources: [persistentvolumes]
        verbs: [list]
      # Whether a webhook that fails closed would reject the replacements of evicted pods.
      - apiGroups: [admissionregistration.k8s.io]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        verbs: [list]
      - apiGroups: [""]
        resources: [services]
        verbs: [get]
      - apiGroups: [""]
        resources: [namespaces]
        verbs: [list]
      - apiGroups: [discovery.k8s.io]
        resources: [endpointslices]
        verbs: [list]
      # How many pods a controller wants after an eviction, and why it cannot create one.
      - apiGroups: [apps]
        resources: [replicasets, statefulsets]
        verbs: [get]
      - apiGroups: [""]
        resources: [replicationcontrollers]
        verbs: [get]
      - apiGroups: [""]
        resources: [events]
        verbs: [list]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: "slotwise:maintenance"}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slotwise:maintenance"}
    subjects:
      - {kind: Group, name: "slotwise:maintenance"}
      - {kind: Group, name: "slotwise:lifecycle"}
