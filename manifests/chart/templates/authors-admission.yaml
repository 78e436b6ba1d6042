{{- /* The record says who asked for a fence or a pause. Nobody may put another's name there. */ -}}
{{ include "fencepost.admissionPolicy" "fencepost-authors" }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [fencepost.dev], apiVersions: ["*"], resources: [nodeincidents], operations: [CREATE, UPDATE]}
      - {apiGroups: [fencepost.dev], apiVersions: ["*"], resources: [nodepolicies], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [nodes, namespaces], operations: [UPDATE]}
  matchConditions:
    - name: names-an-author
      expression: >-
        request.kind.kind == 'NodeIncident' ? object.?spec.?requestedBy.hasValue()
        : 'fencepost.dev/pause-author' in object.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        request.kind.kind != 'NodeIncident' || object.spec.requestedBy.all(author,
        author.?user.orValue('') in ['', request.userInfo.username]
        || oldObject != null && author in oldObject.spec.?requestedBy.orValue([]))
      message: a new entry of spec.requestedBy may name only the user who writes it
      reason: Forbidden
    - expression: >-
        request.kind.kind == 'NodeIncident'
        || object.metadata.?annotations[?'fencepost.dev/pause-author'] == oldObject.metadata.?annotations[?'fencepost.dev/pause-author']
        || object.metadata.annotations['fencepost.dev/pause-author'].endsWith(' by ' + request.userInfo.username)
      message: the annotation fencepost.dev/pause-author may name only the user who writes it
      reason: Forbidden
