{{- if eq .Values.transport "configmap" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fencepost-agent-reports
  labels: {{- include "fencepost.labels" "agent" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: fencepost}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:fencepost:fencepost-agent'
  variables:
    - name: nodes
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
  validations:
    - expression: >-
        request.operation == 'UPDATE'
        && oldObject.metadata.?labels[?'unreachable-nodes'].orValue('') == 'true'
        && size(variables.nodes) == 1
        && oldObject.metadata.?annotations[?'fencepost.dev/node'] == optional.of(variables.nodes[0])
      message: an agent may only update the report of its own node
      reason: Forbidden
    - expression: >-
        request.operation != 'UPDATE'
        || object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.?immutable == oldObject.?immutable
      message: an agent may only change the data of its report
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fencepost-agent-reports
  labels: {{- include "fencepost.labels" "agent" | nindent 4 }}
spec:
  policyName: fencepost-agent-reports
  validationActions: [Deny]
{{- end }}
