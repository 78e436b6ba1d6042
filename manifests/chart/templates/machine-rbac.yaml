{{- if has .Values.machineHealthChecks (list "Observe" "Enforce") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-machine-health-checks
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
rules:
  - {apiGroups: [machine.openshift.io], resources: [machinehealthchecks, machines], verbs: [get, list, watch]}
  {{- if eq .Values.machineHealthChecks "Enforce" }}
  - {apiGroups: [machine.openshift.io], resources: [machinehealthchecks/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-machine-health-checks
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-machine-health-checks}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
{{- end }}
