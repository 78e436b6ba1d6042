{{- /* Kubernetes deletes a deleted Node's pods by force. On a node that is only cut off, they would then run twice. */ -}}
{{ include "fencepost.admissionPolicy" "fencepost-node-deletion" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [nodes], operations: [DELETE]}
  matchConditions:
    # system:admin is the administrator on k3s, RKE2 and OpenShift. Some distributions' controllers lack the prefix.
    - name: from-a-person
      expression: >-
        request.userInfo.username == 'system:admin'
        || !request.userInfo.username.matches('^(system:|eks:|aksService$)|-controller-manager$')
  variables:
    - name: taints
      expression: oldObject.?spec.?taints.orValue([])
  validations:
    # The out-of-service taint counts whoever put it there: it has released the pods, and fencepost adds no second one.
    - expression: >-
        !variables.taints.exists(taint, taint.key == 'fencepost.dev/unreachable')
        || variables.taints.exists(taint, taint.key == 'node.kubernetes.io/out-of-service' && taint.effect == 'NoExecute')
      messageExpression: >-
        ('fencepost has contained NODE, and the machine may be running. If you delete its Node, its pods may run twice. '
        + 'First run `fencepost fence NODE`, or `fencepost confirm NODE` once you have seen that it is off. '
        + 'If it has come back, wait until its incident closes. '
        + 'To delete it at your own risk, first run `fencepost abort NODE`.').replace('NODE', oldObject.metadata.name)
      reason: Forbidden
