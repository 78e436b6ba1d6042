{{- if dig "disruptionBudget" "enabled" true .Values.aggregator }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fencepost-aggregator
  namespace: fencepost
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
spec:
  maxUnavailable: 1
  # A replica that does not work must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fencepost.labels" "aggregator" | nindent 6 }}
{{- end }}
