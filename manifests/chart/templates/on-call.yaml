{{- /* For people. The chart binds it to nobody. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-on-call
  labels: {{- include "fencepost.labels" "on-call" | nindent 4 }}
rules:
  # Looking.
  - {apiGroups: [fencepost.dev], resources: [nodepolicies, fencedevices, nodeincidents, nodewatchdogs], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes, pods, namespaces, persistentvolumes, events], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fencepost], verbs: [get]}
  # fence, confirm, abort and drill.
  - {apiGroups: [fencepost.dev], resources: [nodeincidents], verbs: [create, patch]}
  # The status service, and pauses. The admission policy below narrows these four.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [fencepost], verbs: [patch]}
  - {apiGroups: [fencepost.dev], resources: [nodepolicies], verbs: [patch]}
  # No such resource exists. The policy knows the holders of this role by it.
  - {apiGroups: [on-call.fencepost.dev], resources: [limits], verbs: [use]}
---
{{- /* RBAC can grant neither one annotation, nor the pods of one namespace through a ClusterRoleBinding. */}}
{{ include "fencepost.admissionPolicy" "fencepost-on-call" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [pods/portforward], operations: [CONNECT]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [nodes], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [namespaces], resourceNames: [fencepost], operations: [UPDATE]}
      - {apiGroups: [fencepost.dev], apiVersions: ["*"], resources: [nodepolicies], operations: [UPDATE]}
  matchConditions:
    # The role never grants `update`, so whoever has that verb has the right from another role.
    # The first line spares kubelets and fences a question to the authorizer.
    - name: has-only-this-role
      expression: >-
        !request.userInfo.username.matches('^system:(node:|serviceaccount:fencepost:fencepost-aggregator$)')
        && authorizer.group('on-call.fencepost.dev').resource('limits').check('use').allowed()
        && !authorizer.requestResource.check('update').allowed()
  variables:
    - name: ownFields
      expression: >-
        ['spec.unschedulable', 'metadata.annotations.fencepost.dev/paused',
        'metadata.annotations.fencepost.dev/pause-author', 'metadata.annotations.fencepost.dev/pause-reason',
        'metadata.labels', 'metadata.annotations', 'metadata.managedFields', 'metadata.generation', 'metadata.resourceVersion']
    - name: changedFields
      expression: >-
        {{- range $index, $part := list "metadata" "metadata.labels" "metadata.annotations" "spec" }}
        {{- $path := replace "." ".?" $part }}
        {{ if $index }}+ {{ end }}[[oldObject.?{{ $path }}.orValue({}), object.?{{ $path }}.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, '{{ $part }}.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, '{{ $part }}.' + key))[0]
        {{- end }}
  validations:
    - expression: >-
        request.operation != 'CONNECT' || request.namespace == 'fencepost' && request.name.startsWith('fencepost-aggregator-')
      message: >-
        the role fencepost-on-call may port-forward only to fencepost's aggregator; the verb update on pods/portforward,
        from another role, lifts this limit
      reason: Forbidden
    - expression: request.operation == 'CONNECT' || variables.changedFields.all(field, field in variables.ownFields)
      message: >-
        the role fencepost-on-call may change only a pause or a cordon; the verb update on this object, from another role,
        lifts this limit
      reason: Forbidden
