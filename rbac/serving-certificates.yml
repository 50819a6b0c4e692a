---
# For kubelet_rotate_server_certificates. Whoever has this can get a serving certificate for any name.
apiVersion: v1
kind: List
items:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: "slotwise:serving-certificates"}
    rules:
      - apiGroups: [certificates.k8s.io]
        resources: [certificatesigningrequests]
        verbs: [get, list]
      - apiGroups: [certificates.k8s.io]
        resources: [certificatesigningrequests/approval]
        verbs: [update]
      - apiGroups: [certificates.k8s.io]
        resources: [signers]
        resourceNames: [kubernetes.io/kubelet-serving]
        verbs: [approve]

  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: "slotwise:serving-certificates"}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "slotwise:serving-certificates"}
    subjects:
      - {kind: Group, name: "slotwise:serving-certificates"}
