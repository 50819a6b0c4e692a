---
# With maintenance.yml, for slotwise_drain_surge. Whoever can patch a pod can also change its image.
apiVersion: v1
kind: List
items:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: "slotwise:surge"}
    rules:
      # Taking a pod from its ReplicaSet, and giving it back.
      - apiGroups: [""]
        resources: [pods]
        verbs: [patch]
      # How many replicas are wanted, and whether one more is allowed.
      - apiGroups: [apps]
        resources: [deployments]
        verbs: [get]
      # Whether one more could start, and whether the old one would go on serving.
      - apiGroups: [""]
        resources: [resourcequotas, persistentvolumes, services]
        verbs: [list]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: "slotwise:surge"}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slotwise:surge"}
    subjects:
      - {kind: Group, name: "slotwise:surge"}
