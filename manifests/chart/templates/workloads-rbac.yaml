apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-workloads
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
rules:
  # Unused until a policy has `kubevirt`. Patroni's Secrets are granted by a Role in their own namespace.
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [list, watch, patch]}
  # To tell whether a node is going to get a virt-handler.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-workloads
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-workloads}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
