apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-gate
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
rules:
  # What a readiness gate waits for. Unused until a policy has one.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-gate
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-gate}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
