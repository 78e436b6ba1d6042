apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-drain
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
rules:
  # For a policy's Drain step.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-drain
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-drain}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
