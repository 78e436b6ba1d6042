apiVersion: fencepost.dev/v1alpha1
kind: FenceDevice
metadata:
  name: {{ .Release.Name }}
spec: {{ toJson .Values }}
