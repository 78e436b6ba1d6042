{{- /* The aggregator sends Secrets where these objects tell it to. To write one must not be a way to read a Secret. */ -}}
{{ include "fencepost.admissionPolicy" "fencepost-device-secrets" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [fencepost.dev], apiVersions: ["*"], resources: [fencedevices], operations: [CREATE, UPDATE]}
  matchConditions:
    # Any field may decide where the Secret goes: the address, the TLS settings, the agent, the nodes.
    - name: changes-the-spec
      expression: request.operation == 'CREATE' || object.spec != oldObject.spec
  variables:
    # Of any driver. A caSecret is sent nowhere.
    - name: templates
      expression: >-
        object.spec
        .filter(field, type(object.spec[field]) == map)
        .map(field, object.spec[field].?credentialsSecret.or(object.spec[field].?parametersSecret).orValue(''))
        .filter(name, name != '')
    - name: secrets
      expression: variables.templates.map(name, name.replace('${nodeName}', object.spec.?nodeName.orValue('${nodeName}')))
  validations:
    # A placeholder may stand for any name, and the empty name asks about all.
    - expression: >-
        variables.secrets.all(name, authorizer.group('').resource('secrets').namespace('fencepost')
        .name(name.contains('${') ? '' : name).check('get').allowed())
      messageExpression: >-
        'this FenceDevice sends the Secret ' + variables.secrets[0] + ' to its address, so to write its spec you need the right to get '
        + (variables.secrets[0].contains('${') ? 'every Secret' : 'that Secret') + ' in the namespace fencepost'
      reason: Forbidden
---
{{ include "fencepost.admissionPolicy" "fencepost-status" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # An incident's status holds copies of its devices, and a device's status holds the value of ${instanceID}.
      - apiGroups: [fencepost.dev]
        apiVersions: ["*"]
        resources: [nodeincidents, fencedevices/status]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-from-the-aggregator
      expression: request.userInfo.username != 'system:serviceaccount:fencepost:fencepost-aggregator'
    - name: changes-the-status
      expression: "request.operation == 'CREATE' ? has(object.status) : object.?status != oldObject.?status"
  validations:
    - expression: authorizer.group('').resource('secrets').namespace('fencepost').check('get').allowed()
      message: >-
        leave the status to the aggregator: it decides where the BMCs' passwords are sent, so to write it you need
        the right to get every Secret in the namespace fencepost
      reason: Forbidden
