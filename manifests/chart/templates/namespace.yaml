{{- if .Values.namespace.create }}
apiVersion: v1
kind: Namespace
metadata:
  name: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    # The agent needs the host's network and a host path.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
{{- end }}
