{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fencepost-aggregator
  namespace: fencepost
  labels: {{- include "fencepost.labels" "aggregator" | nindent 4 }}
spec:
  # Not the agents: they are on the host's network.
  podSelector:
    matchLabels: {app.kubernetes.io/name: fencepost}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [aggregator, uninstall]}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ .Values.ports.health }}, protocol: TCP}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if eq .Values.transport "grpc" }}
    - ports: [{port: {{ .Values.ports.intake }}, protocol: TCP}]
      {{- with .Values.networkPolicy.agentsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  egress: {{- .Values.networkPolicy.egress | default (list dict) | toYaml | nindent 4 }}
{{- end }}
