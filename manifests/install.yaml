# Generated from manifests/chart by `cargo manifests`. Do not edit.
---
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
  # People keep their own Secrets here, so no tool may delete it with fencepost.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    # OpenShift's default node selector would keep the agent off some nodes.
    openshift.io/node-selector: ""
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: fencepost-critical-pods
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  # It limits nothing. GKE allows these classes outside kube-system only where there is a quota for them.
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fencepost-aggregator
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  maxUnavailable: 1
  # A replica that does not work must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fencepost
      app.kubernetes.io/component: aggregator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fencepost-agent
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: agent
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fencepost-aggregator
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepolicies.fencepost.dev
spec:
  group: fencepost.dev
  names:
    categories:
    - fencepost
    kind: NodePolicy
    plural: nodepolicies
    shortNames:
    - npol
    singular: nodepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.profile
      name: Profile
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.unhealthy
      name: Unhealthy
      type: integer
    - jsonPath: .status.breaker
      name: Breaker
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.fencing.methods
      name: Methods
      priority: 1
      type: string
    - jsonPath: .metadata.annotations.fencepost\.dev/paused
      name: Paused
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          How fencepost watches and fences a set of nodes. A node that no policy selects
          is observed with the defaults.
        properties:
          spec:
            default: {}
            description: Every field is optional.
            properties:
              budget:
                description: The limits on how much fencepost does to this policy's nodes.
                properties:
                  cooldown:
                    description: "How long fencepost still holds back once the unhealthy nodes are within maxUnhealthy again. Default: 60s."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 24h, spelled like 500ms, 90s or 1m30s
                      rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                        duration(self) >= duration('0s') && duration(self) <= duration('24h')
                  fencesPerHour:
                    description: "How many fences may start in any hour. Default: 10."
                    format: int64
                    maximum: 100000.0
                    minimum: 1.0
                    type: integer
                  fencesPerNodePerDay:
                    description: "How many fences of one node may start in any 24 hours. Default: 3."
                    format: int64
                    maximum: 100000.0
                    minimum: 1.0
                    type: integer
                  maxAtOnce:
                    description: "With more nodes than this silent together, fencepost waits until Kubernetes also calls them not ready. A count, or a percentage that rounds down; only 0 and 0% allow no node. Default: 5%."
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of nodes, or a percentage from 0% to 100%
                      rule: "type(self) == int ? self >= 0 && self <= 999999 : self.matches('^([0-9]{1,6}|(100|[0-9]{1,2})%)$')"
                  maxUnhealthy:
                    description: "With more unhealthy nodes than this, the breaker opens and nothing new is contained or fenced. A count, or a percentage that rounds down; only 0 and 0% allow no node, so that nothing is fenced. Parked nodes are left out. Default: 49%."
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of nodes, or a percentage from 0% to 100%
                      rule: "type(self) == int ? self >= 0 && self <= 999999 : self.matches('^([0-9]{1,6}|(100|[0-9]{1,2})%)$')"
                type: object
              fencing:
                description: How a node is proved to have stopped, and for which pods.
                properties:
                  afterRelease:
                    description: "Whether a node that was powered off is powered on again once its pods are released. Default: PowerOn."
                    enum:
                    - PowerOn
                    - StayOff
                    type: string
                  crashDump:
                    description: >-
                      Gives a kernel that has crashed the time to save its dump. On when present.
                      Every fence of a machine that has power then waits for startWithin.
                    properties:
                      finishWithin:
                        description: "How long after the node fell silent it is fenced, even if those messages go on. Default: 10m."
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1s to 2h, spelled like 500ms, 90s or 1m30s
                          rule: >-
                            self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                            duration(self) >= duration('1s') && duration(self) <= duration('2h')
                      startWithin:
                        description: "How long after the node fell silent fence_kdump_send's first message may come. Default: 60s."
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 1s to 10m, spelled like 500ms, 90s or 1m30s
                          rule: >-
                            self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                            duration(self) >= duration('1s') && duration(self) <= duration('10m')
                    type: object
                  methods:
                    description: "The methods, in the order in which they start. The first proof frees what it covers. UnsafeAssumeOff releases with no proof, is only for workloads that fence themselves, and must come last. Default: Power alone."
                    items:
                      enum:
                      - Power
                      - Watchdog
                      - Storage
                      - UnsafeAssumeOff
                      type: string
                    maxItems: 4
                    type: array
                    x-kubernetes-validations:
                    - message: must name at least one method
                      rule: size(self) > 0
                    - message: must not repeat a method
                      rule: self.all(a, self.exists_one(b, a == b))
                    - message: UnsafeAssumeOff must come last
                      rule: "!('UnsafeAssumeOff' in self) || self[size(self) - 1] == 'UnsafeAssumeOff'"
                  namespaceSelector:
                    description: "The namespaces in which podSelector looks. Default: all."
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The key of a label.
                              maxLength: 317
                              type: string
                              x-kubernetes-validations:
                              - message: must be a label key
                                rule: >-
                                  self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                            operator:
                              description: How the label relates to `values`.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: At least one for In and NotIn, and none for Exists and DoesNotExist.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 5000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                          - message: must have no other fields than key, operator, values
                            rule: >-
                              size(dyn(self)) == [has(self.key), has(self.operator),
                              has(self.values)].filter(isSet, isSet).size()
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must all be present, with these values.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: an entry is not a label key
                          messageExpression: "'\"%s\" is not a label key'.format([self.filter(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))[0]])"
                          rule: "!self.exists(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: must have no other fields than matchExpressions, matchLabels
                      rule: >-
                        size(dyn(self)) == [has(self.matchExpressions),
                        has(self.matchLabels)].filter(isSet, isSet).size()
                  podSelector:
                    description: "A node is fenced only if it holds a pod that matches. Finished, DaemonSet and mirror pods never count. Default: any pod."
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The key of a label.
                              maxLength: 317
                              type: string
                              x-kubernetes-validations:
                              - message: must be a label key
                                rule: >-
                                  self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                            operator:
                              description: How the label relates to `values`.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: At least one for In and NotIn, and none for Exists and DoesNotExist.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 5000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                          - message: must have no other fields than key, operator, values
                            rule: >-
                              size(dyn(self)) == [has(self.key), has(self.operator),
                              has(self.values)].filter(isSet, isSet).size()
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must all be present, with these values.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: an entry is not a label key
                          messageExpression: "'\"%s\" is not a label key'.format([self.filter(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))[0]])"
                          rule: "!self.exists(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: must have no other fields than matchExpressions, matchLabels
                      rule: >-
                        size(dyn(self)) == [has(self.matchExpressions),
                        has(self.matchLabels)].filter(isSet, isSet).size()
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: >-
                    must have no other fields than afterRelease, crashDump, methods,
                    namespaceSelector, podSelector
                  rule: >-
                    size(dyn(self)) == [has(self.afterRelease), has(self.crashDump),
                    has(self.methods), has(self.namespaceSelector), has(self.podSelector)].filter(isSet,
                    isSet).size()
              heartbeats:
                description: >-
                  A node on which one of these stands still for long enough is repaired by the
                  `remediation` steps.
                items:
                  description: A Node annotation to which something on the node keeps writing the time.
                  properties:
                    annotation:
                      description: >-
                        The annotation's key. Its value must be an RFC 3339 time. A node without it is
                        not watched.
                      maxLength: 317
                      type: string
                      x-kubernetes-validations:
                      - message: must be an annotation key
                        rule: >-
                          self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                    timeout:
                      description: "How long the value may stay the same. Default: 5m."
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration from 1s to 720h, spelled like 500ms, 90s or 1m30s
                        rule: >-
                          self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                          duration(self) >= duration('1s') && duration(self) <= duration('720h')
                  required:
                  - annotation
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-validations:
                - message: must not repeat an annotation
                  rule: self.all(a, self.exists_one(b, a.annotation == b.annotation))
              kubevirt:
                description: >-
                  Fails the KubeVirt VMIs that are left with no pod, so that their VMs start
                  again. On when present.
                properties:
                  heartbeatTimeout:
                    description: "How long virt-handler's heartbeat may stay the same. It beats every 60 to 132 seconds. Default: 5m."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 24h, spelled like 500ms, 90s or 1m30s
                      rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                        duration(self) >= duration('1s') && duration(self) <= duration('24h')
                type: object
              maintenanceGrace:
                description: "How long a node that is cordoned, rebooted by kured or shutting down may be away before it is fenced. Default: 30m."
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 0s to 720h, spelled like 500ms, 90s or 1m30s
                  rule: >-
                    self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                    duration(self) >= duration('0s') && duration(self) <= duration('720h')
              mode:
                default: Observe
                description: "Observe records what would happen and changes nothing. Enforce contains, fences and releases. Default: Observe."
                enum:
                - Observe
                - Enforce
                type: string
              nodeSelector:
                description: "The nodes that the policy selects. Default: every node."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The key of a label.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a label key
                            rule: >-
                              self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                        operator:
                          description: How the label relates to `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: At least one for In and NotIn, and none for Exists and DoesNotExist.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 5000
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                      - message: must have no other fields than key, operator, values
                        rule: >-
                          size(dyn(self)) == [has(self.key), has(self.operator),
                          has(self.values)].filter(isSet, isSet).size()
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be present, with these values.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: an entry is not a label key
                      messageExpression: "'\"%s\" is not a label key'.format([self.filter(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))[0]])"
                      rule: "!self.exists(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: must have no other fields than matchExpressions, matchLabels
                  rule: >-
                    size(dyn(self)) == [has(self.matchExpressions),
                    has(self.matchLabels)].filter(isSet, isSet).size()
              patroni:
                description: >-
                  Moves Patroni primaries off a node that is being retired or repaired. On when
                  present.
                properties:
                  credentialsSecret:
                    description: >-
                      A Secret in each pod's own namespace, with the REST API's `username` and
                      `password`. A Role there must let the aggregator get it. It is sent only with tls or
                      insecurePlainHTTP.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of a Secret
                      rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  insecurePlainHTTP:
                    description: "Send the credentials without TLS. Whoever can read the pod network then learns them. Default: false."
                    type: boolean
                  namespaces:
                    description: "Where to look for those pods. Default: in all namespaces."
                    items:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be the name of a namespace
                        rule: self.matches(r'^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    maxItems: 256
                    type: array
                    x-kubernetes-validations:
                    - message: must name at least one namespace
                      rule: size(self) > 0
                  podSelector:
                    description: "The pods that run Patroni, replicas included. Default: Zalando's and plain Patroni's."
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The key of a label.
                              maxLength: 317
                              type: string
                              x-kubernetes-validations:
                              - message: must be a label key
                                rule: >-
                                  self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                            operator:
                              description: How the label relates to `values`.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: At least one for In and NotIn, and none for Exists and DoesNotExist.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 5000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - fieldPath: .values
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                          - message: must have no other fields than key, operator, values
                            rule: >-
                              size(dyn(self)) == [has(self.key), has(self.operator),
                              has(self.values)].filter(isSet, isSet).size()
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must all be present, with these values.
                        maxProperties: 64
                        type: object
                        x-kubernetes-validations:
                        - message: an entry is not a label key
                          messageExpression: "'\"%s\" is not a label key'.format([self.filter(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))[0]])"
                          rule: "!self.exists(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: must have no other fields than matchExpressions, matchLabels
                      rule: >-
                        size(dyn(self)) == [has(self.matchExpressions),
                        has(self.matchLabels)].filter(isSet, isSet).size()
                  port:
                    description: "The port of Patroni's REST API. Default: 8008."
                    format: int64
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  readinessLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: "A cordoned node keeps its primaries while it has all of these labels, and nodes that have them are preferred as new homes. Default: none, so any cordon moves them."
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: an entry is not a label key
                      messageExpression: "'\"%s\" is not a label key'.format([self.filter(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))[0]])"
                      rule: "!self.exists(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                  timeout:
                    description: "How long to keep trying to move a primary. Default: 20m."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 24h, spelled like 500ms, 90s or 1m30s
                      rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                        duration(self) >= duration('1s') && duration(self) <= duration('24h')
                  tls:
                    description: "Speak HTTPS to the REST API. Default: plain HTTP."
                    properties:
                      caSecret:
                        description: >-
                          A Secret in each pod's own namespace, whose key `ca.crt` holds the CA of
                          Patroni's certificate.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of a Secret
                          rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      clientSecret:
                        description: "A Secret in each pod's own namespace, with a client certificate in `tls.crt` and `tls.key`, for Patroni's verify_client. Default: none."
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the name of a Secret
                          rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      serverName:
                        description: "The name that the certificate must be for. It may hold `${pod}`, `${namespace}` and `${cluster}` (the pod's label cluster-name). Default: the pod's IP address."
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be a DNS name, which may hold ${pod}, ${namespace} or ${cluster}
                          rule: self.matches(r'^([-a-z0-9.]|[$][{](pod|namespace|cluster)[}])+$')
                    required:
                    - caSecret
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: set at most one of tls and insecurePlainHTTP
                  rule: "!has(self.tls) || !has(self.insecurePlainHTTP) || !self.insecurePlainHTTP"
                - message: >-
                    must have no other fields than credentialsSecret, insecurePlainHTTP,
                    namespaces, podSelector, port, readinessLabels, timeout, tls
                  rule: >-
                    size(dyn(self)) == [has(self.credentialsSecret), has(self.insecurePlainHTTP),
                    has(self.namespaces), has(self.podSelector), has(self.port),
                    has(self.readinessLabels), has(self.timeout), has(self.tls)].filter(isSet, isSet).size()
              priority:
                default: 0
                description: "Of the policies that select a node, the highest priority governs it, and then the oldest. Default: 0."
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
              profile:
                default: Balanced
                description: "A node is Down after a silence of 2.5s (Fast), 10s (Balanced) or 60s (Cautious). Default: Balanced."
                enum:
                - Fast
                - Balanced
                - Cautious
                type: string
              readinessGate:
                description: >-
                  Lifts a new node's taint once its critical pods and CSI drivers are ready. On
                  when present.
                properties:
                  csiAnnotationPrefix:
                    description: "A critical pod's annotations that begin like this each name a CSI driver that must be registered. Default: fencepost.dev/wait-for-csi-node-, or node.gardener.cloud/wait-for-csi-node-."
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: must be the beginning of an annotation's key
                      rule: >-
                        self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/|([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9][-A-Za-z0-9_.]{0,62})$')
                  label:
                    description: "The label of critical pods and DaemonSets: KEY=VALUE, or a key whose value must be true. Default: fencepost.dev/critical, or node.gardener.cloud/critical-component."
                    maxLength: 381
                    type: string
                    x-kubernetes-validations:
                    - message: must be a label's key, or KEY=VALUE
                      rule: >-
                        self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?(=([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?)?$')
                  namespaces:
                    description: "The namespaces in which the label counts, or * for all. Default: all, or kube-system for Gardener."
                    items:
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be the name of a namespace, or *
                        rule: self.matches(r'^([*]|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$')
                    maxItems: 64
                    type: array
                    x-kubernetes-validations:
                    - message: must name at least one namespace, or *
                      rule: size(self) > 0
                  preset:
                    description: "Whose names the other fields default to. Default: Fencepost."
                    enum:
                    - Fencepost
                    - Gardener
                    type: string
                  taintKey:
                    description: "The taint that new nodes register with. fencepost removes it, and never adds it. Default: fencepost.dev/not-ready, or node.gardener.cloud/critical-components-not-ready."
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: must be a taint's key, with no value or effect
                      rule: >-
                        self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                    - message: "must not be a taint of Kubernetes or of fencing: none under fencepost.dev/, node.kubernetes.io/, node-role.kubernetes.io/, node.cloudprovider.kubernetes.io/, except fencepost.dev/not-ready"
                      rule: >-
                        self == 'fencepost.dev/not-ready' || (!self.startsWith('fencepost.dev/') &&
                        !self.startsWith('node.kubernetes.io/') &&
                        !self.startsWith('node-role.kubernetes.io/') && !self.startsWith('node.cloudprovider.kubernetes.io/'))
                type: object
              recovery:
                description: How a node returns to service.
                properties:
                  healthyFor:
                    description: "How long a fenced node must be Ready and Healthy before it takes pods again. Default: 30s."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 24h, spelled like 500ms, 90s or 1m30s
                      rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                        duration(self) >= duration('0s') && duration(self) <= duration('24h')
                type: object
              remediation:
                description: "The steps of a repair, in order. Each begins when the one before has failed or timed out. Default: Fence alone."
                items:
                  description: One step of a repair.
                  properties:
                    action:
                      description: >-
                        Drain cordons the node and evicts its pods. Template hands it to a medik8s
                        remediator. Fence fences it by the policy's methods.
                      enum:
                      - Drain
                      - Template
                      - Fence
                      type: string
                    deleteEmptyDirData:
                      description: "For the action Drain: also evict pods that have an emptyDir volume, whose data is lost. Default: false."
                      type: boolean
                    deleteUnmanagedPods:
                      description: "For the action Drain: also evict pods that have no controller, which nothing starts again. Default: false."
                      type: boolean
                    template:
                      description: "For the action Template: the template from which to make the remediation object."
                      properties:
                        apiVersion:
                          description: The template's group and version.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a group and a version, such as example.com/v1
                            rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[a-z0-9]+$')
                        kind:
                          description: The template's kind, which ends in Template.
                          maxLength: 63
                          type: string
                          x-kubernetes-validations:
                          - message: must be a kind that ends in Template
                            rule: self.matches(r'^[A-Za-z][-A-Za-z0-9]*Template$')
                        name:
                          description: The template's name.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - message: must be a valid name
                            rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                        namespace:
                          description: The template's namespace, unless its kind is cluster-scoped.
                          maxLength: 253
                          type: string
                          x-kubernetes-validations:
                          - message: must be a valid name
                            rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      required:
                      - apiVersion
                      - kind
                      - name
                      type: object
                    timeout:
                      description: "How long the node has to recover before the next step begins. Default: 10m, and no limit for the last step."
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration from 1s to 720h, spelled like 500ms, 90s or 1m30s
                        rule: >-
                          self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                          duration(self) >= duration('1s') && duration(self) <= duration('720h')
                  required:
                  - action
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .template
                    message: a Template step needs one, and no other takes one
                    rule: (self.action == 'Template') == has(self.template)
                  - fieldPath: .timeout
                    message: "a Fence step has none: it tries until it has a proof"
                    rule: self.action != 'Fence' || !has(self.timeout)
                  - fieldPath: .deleteUnmanagedPods
                    message: only a Drain step takes it
                    rule: self.action == 'Drain' || !has(self.deleteUnmanagedPods)
                  - fieldPath: .deleteEmptyDirData
                    message: only a Drain step takes it
                    rule: self.action == 'Drain' || !has(self.deleteEmptyDirData)
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: must have at least one step
                  rule: size(self) > 0
                - message: Fence must come last
                  rule: "!self.exists(a, a.action == 'Fence') || (self.exists_one(a, a.action == 'Fence') && self[size(self) - 1].action == 'Fence')"
                - message: must not repeat a template
                  rule: >-
                    self.all(a, !has(a.template) || self.exists_one(b, has(b.template) &&
                    a.template == b.template))
              timing:
                description: Overrides the profile's figures.
                properties:
                  downAfter:
                    description: "How long a node must be silent to be Down, unless its BMC reads Off: at least 4 probe intervals. Default: 2.5s (Fast), 10s (Balanced) or 60s (Cautious)."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 1h, spelled like 500ms, 90s or 1m30s
                      rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                        duration(self) >= duration('1s') && duration(self) <= duration('1h')
                  probeInterval:
                    description: "How often each observer probes the node. Default: 250ms (Fast), 1s (Balanced) or 2s (Cautious)."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 100ms to 1m, spelled like 500ms, 90s or 1m30s
                      rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                        duration(self) >= duration('100ms') && duration(self) <= duration('1m')
                  watchdogLease:
                    description: "How long an agent goes on petting its watchdog after its last grant: at least downAfter plus 2s. Default: 5s (Fast), 15s (Balanced) or 70s (Cautious), or that bound if it is longer."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 3s to 2h, spelled like 500ms, 90s or 1m30s
                      rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                        duration(self) >= duration('3s') && duration(self) <= duration('2h')
                  watchdogTimeout:
                    description: "The timeout to set on the watchdog, in whole seconds. Default: 3s (Fast), 5s (Balanced) or 10s (Cautious)."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 2s to 10m, spelled like 500ms, 90s or 1m30s
                      rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                        duration(self) >= duration('2s') && duration(self) <= duration('10m')
                    - message: must be a whole number of seconds
                      rule: "!self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') || timestamp(0) + duration(self) == timestamp(duration(self).getSeconds())"
                type: object
              unhealthyConditions:
                description: >-
                  A node on which one of these holds for long enough is repaired by the
                  `remediation` steps.
                items:
                  description: A Node condition that calls for repair once it has held for long enough.
                  properties:
                    duration:
                      description: "How long the condition must have this status. Default: 5m."
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must be a duration from 0s to 720h, spelled like 500ms, 90s or 1m30s
                        rule: >-
                          self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                          duration(self) >= duration('0s') && duration(self) <= duration('720h')
                    status:
                      description: "\"True\", \"False\" or \"Unknown\"."
                      maxLength: 16
                      type: string
                      x-kubernetes-validations:
                      - message: must be "True", "False" or "Unknown"
                        rule: self.matches(r'^(True|False|Unknown)$')
                    type:
                      description: Any condition of a Node, such as Ready or one of node-problem-detector's.
                      maxLength: 317
                      type: string
                      x-kubernetes-validations:
                      - message: must be the type of a Node condition
                        rule: >-
                          self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                      - message: must not be fencepost's own condition
                        rule: self != 'PeerUnreachable'
                  required:
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - message: must not repeat a type with the same status
                  rule: self.all(a, self.exists_one(b, a.type == b.type && a.status == b.status))
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - fieldPath: .timing.downAfter
              message: "downAfter (unless set: Fast 2.5s, Balanced 10s, Cautious 1m) must be at least 4 times probeInterval (unless set: Fast 250ms, Balanced 1s, Cautious 2s)"
              rule: "!(has(self.timing) && has(self.timing.downAfter) ? self.timing.downAfter : has(self.profile) && self.profile == 'Fast' ? '2.5s' : has(self.profile) && self.profile == 'Cautious' ? '1m' : '10s').matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') || !(has(self.timing) && has(self.timing.probeInterval) ? self.timing.probeInterval : has(self.profile) && self.profile == 'Fast' ? '250ms' : has(self.profile) && self.profile == 'Cautious' ? '2s' : '1s').matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') || [duration((has(self.timing) && has(self.timing.downAfter) ? self.timing.downAfter : has(self.profile) && self.profile == 'Fast' ? '2.5s' : has(self.profile) && self.profile == 'Cautious' ? '1m' : '10s'))].all(a, [duration((has(self.timing) && has(self.timing.probeInterval) ? self.timing.probeInterval : has(self.profile) && self.profile == 'Fast' ? '250ms' : has(self.profile) && self.profile == 'Cautious' ? '2s' : '1s'))].all(b, a >= b + b + b + b))"
            - fieldPath: .timing.watchdogLease
              message: "must be at least 2s longer than downAfter (unless set: Fast 2.5s, Balanced 10s, Cautious 1m)"
              rule: "!(has(self.timing) && has(self.timing.watchdogLease) ? self.timing.watchdogLease : '').matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') || !(has(self.timing) && has(self.timing.downAfter) ? self.timing.downAfter : has(self.profile) && self.profile == 'Fast' ? '2.5s' : has(self.profile) && self.profile == 'Cautious' ? '1m' : '10s').matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') || [duration((has(self.timing) && has(self.timing.watchdogLease) ? self.timing.watchdogLease : ''))].all(a, [duration((has(self.timing) && has(self.timing.downAfter) ? self.timing.downAfter : has(self.profile) && self.profile == 'Fast' ? '2.5s' : has(self.profile) && self.profile == 'Cautious' ? '1m' : '10s'))].all(b, a >= b + duration('2s')))"
            - message: >-
                must have no other fields than budget, fencing, heartbeats, kubevirt,
                maintenanceGrace, mode, nodeSelector, patroni, priority, profile, readinessGate, recovery,
                remediation, timing, unhealthyConditions
              rule: >-
                size(dyn(self)) == [has(self.budget), has(self.fencing), has(self.heartbeats),
                has(self.kubevirt), has(self.maintenanceGrace), has(self.mode),
                has(self.nodeSelector), has(self.patroni), has(self.priority), has(self.profile),
                has(self.readinessGate), has(self.recovery), has(self.remediation), has(self.timing),
                has(self.unhealthyConditions)].filter(isSet, isSet).size()
          status:
            default:
              observedGeneration: 0
            description: What the leader makes of the policy.
            properties:
              breaker:
                description: Nothing new is contained or fenced unless the breaker is Closed.
                enum:
                - Closed
                - Open
                - CoolingDown
                type: string
              conditions:
                description: "Accepted: the policy is in force. Overridden: another policy governs some of the nodes that it selects. TemplatesUsable: the templates of its `remediation` steps can be used. Ready: it is Accepted, and any templates are usable."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              nodes:
                description: How many nodes the policy governs.
                format: int64
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              observedGeneration:
                description: >-
                  The generation that this status is about; 0 until the leader has seen the
                  policy.
                format: int64
                type: integer
              timers:
                description: The repair triggers that hold on a node and have yet to trip.
                items:
                  description: A trigger that holds on a node, and has not yet held for long enough.
                  properties:
                    due:
                      description: When the trigger trips.
                      format: date-time
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    since:
                      description: "When it began to hold: by the aggregator's clock, as is `due`."
                      format: date-time
                      type: string
                    stamp:
                      description: What the Node said. The timer is resumed only if it still says that.
                      type: string
                    trigger:
                      description: A condition with its status, or a heartbeat's annotation.
                      type: string
                  required:
                  - due
                  - node
                  - since
                  - stamp
                  - trigger
                  type: object
                type: array
              unhealthy:
                description: >-
                  How many of them count against `maxUnhealthy`, apart from those that have only
                  just fallen silent.
                format: int64
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
            type: object
        title: NodePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fencedevices.fencepost.dev
spec:
  group: fencepost.dev
  names:
    categories:
    - fencepost
    kind: FenceDevice
    plural: fencedevices
    shortNames:
    - fdev
    singular: fencedevice
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.level
      name: Level
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Verified')].status
      name: Verified
      type: string
    - jsonPath: .status.conditions[?(@.type=='Verified')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.redfish.address
      name: Address
      priority: 1
      type: string
    - jsonPath: .spec.agent.name
      name: Agent
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='Verified')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "A way to fence a node: a BMC, a hypervisor, a cloud, a ClusterLabs fence agent, or its storage system."
        properties:
          spec:
            description: >-
              Set one of nodeName and nodeSelector, and one of redfish, ipmi, proxmox,
              vsphere, ec2, agent and networkFence.
            properties:
              agent:
                description: A ClusterLabs fence agent. The aggregator must run the image that carries them.
                properties:
                  name:
                    description: The program, such as `fence_ipmilan`.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of a fence agent, such as fence_ipmilan, with no path
                      rule: self.matches(r'^fence_[a-z0-9_]+$')
                  offIsStopped:
                    description: "Believe this agent whenever it says Off, although it is not on the allow-list. Set it only if the machine can never be suspended, paused or in an unknown state. Default: false."
                    type: boolean
                  parameters:
                    additionalProperties:
                      maxLength: 4096
                      type: string
                    description: >-
                      What the agent reads on its standard input, apart from the action. A value has
                      up to 4096 characters. Some parameters are refused only in the status.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: "an entry is not a parameter name: use letters, digits, _ and -"
                      messageExpression: "'\"%s\" is not a parameter name: use letters, digits, _ and -'.format([self.filter(key, !key.matches('^[a-zA-Z0-9_-]+$'))[0]])"
                      rule: "!self.exists(key, !key.matches('^[a-zA-Z0-9_-]+$'))"
                    - message: an entry would change the action, which fencepost chooses
                      messageExpression: "'\"%s\" would change the action, which fencepost chooses'.format([self.filter(key, key.lowerAscii() in ['action', 'option', 'operation', 'mode', 'help', 'version'] || key.lowerAscii() == 'method' && !self[key].matches('^(?i)onoff$'))[0]])"
                      rule: "!self.exists(key, key.lowerAscii() in ['action', 'option', 'operation', 'mode', 'help', 'version'] || key.lowerAscii() == 'method' && !self[key].matches('^(?i)onoff$'))"
                    - message: an entry has a newline or another control character in its value
                      messageExpression: "'\"%s\" has a newline or another control character in its value'.format([self.filter(key, self[key].matches('[[:cntrl:]]'))[0]])"
                      rule: "!self.exists(key, self[key].matches('[[:cntrl:]]'))"
                    - message: "an entry is a password or another secret: put it in the Secret that parametersSecret names"
                      messageExpression: "'\"%s\" is a password or another secret: put it in the Secret that parametersSecret names'.format([self.filter(key, key.lowerAscii().matches('passw|passphrase|pwd|secret|token|community|apikey|[-_]key|[-_]kg') || self[key].matches('://[^/@]*:[^/@]*@'))[0]])"
                      optionalOldSelf: true
                      rule: >-
                        self.all(key,
                        !(key.lowerAscii().matches('passw|passphrase|pwd|secret|token|community|apikey|[-_]key|[-_]kg') || self[key].matches('://[^/@]*:[^/@]*@')) ||
                        oldSelf.hasValue() && key in oldSelf.value() && oldSelf.value()[key] == self[key])
                  parametersSecret:
                    description: >-
                      A Secret in the namespace `fencepost`, each of whose keys is a further
                      parameter.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                  timeout:
                    description: "How long one run of the agent may take. A power-off gets powerTimeout on top. Default: 30s."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 1s to 10m, spelled like 500ms, 90s or 1m30s
                      rule: >-
                        self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                        duration(self) >= duration('1s') && duration(self) <= duration('10m')
                  trustPowerOff:
                    description: "Use a hypervisor's or a cloud's agent, and believe an Off that follows its own power-off. A machine that ignores the power-off because it is being suspended then counts as stopped. Default: false."
                    type: boolean
                required:
                - name
                type: object
              bareMetalHost:
                description: >-
                  The Metal3 host to hold off during a fence. By default, the one whose BMC has
                  this device's address.
                properties:
                  name:
                    description: The BareMetalHost's name.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                  namespace:
                    description: The BareMetalHost's namespace.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                required:
                - name
                - namespace
                type: object
              ec2:
                description: Amazon EC2. A node's instance is the one in its providerID.
                properties:
                  credentialsSecret:
                    description: "A Secret in the namespace `fencepost` with an access key: its ID as `username`, its secret as `password`, and any `sessionToken`. By default the pod's own role is used, by IRSA or Pod Identity."
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                  region:
                    description: By default, that of the zone in the Node's providerID.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a region, such as eu-west-1
                      rule: self.matches(r'^[a-z]+(-[a-z]+)+-[0-9]+$')
                type: object
              ipmi:
                description: A BMC that speaks IPMI 2.0.
                properties:
                  address:
                    description: >-
                      The BMC's `HOST[:PORT]`, such as `bmc-n1.example.com`. It may begin with
                      `ipmi://`.
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be HOST[:PORT], with an IPv6 address in brackets; the only placeholders
                        are ${nodeName} and ${instanceID}
                      rule: >-
                        self.matches(r'^(?i:ipmi://)?(([A-Za-z0-9]|[$][{](nodeName|instanceID)[}])([-A-Za-z0-9._]|[$][{](nodeName|instanceID)[}])*|\[[0-9A-Fa-f:.]+\])(:([0-9]|[$][{](nodeName|instanceID)[}]){1,5})?$')
                  addresses:
                    description: "In place of address: many BMCs, each of which is matched to its node by system UUID."
                    items:
                      maxLength: 300
                      pattern: ^(?i:ipmi://)?([A-Za-z0-9][-A-Za-z0-9._]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?$
                      type: string
                    maxItems: 3000
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                  cipherSuite:
                    description: The only cipher suite to use. By default 17, or 3 if the BMC does not have that.
                    format: int32
                    maximum: 255.0
                    minimum: 0.0
                    type: integer
                    x-kubernetes-validations:
                    - message: must be 3 or 17
                      rule: self in [3, 17]
                  credentialsSecret:
                    description: A Secret in the namespace `fencepost`, with the keys `username` and `password`.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                required:
                - credentialsSecret
                type: object
                x-kubernetes-validations:
                - fieldPath: .address
                  message: set exactly one of address and addresses
                  rule: has(self.address) != has(self.addresses)
                - fieldPath: .credentialsSecret
                  message: must hold no placeholder with addresses, since every BMC of the list is sent it
                  rule: "!has(self.addresses) || !self.credentialsSecret.contains('${')"
              level:
                default: 1
                description: "A node's devices of one level must all read Off, as with two power supplies. Levels are tried in rising order. Default: 1."
                format: int32
                maximum: 255.0
                minimum: 1.0
                type: integer
              networkFence:
                description: >-
                  A storage system that can refuse a node, through CSI-Addons. It serves the
                  method Storage, and switches no power.
                properties:
                  className:
                    description: The NetworkFenceClass, which names the CSI driver and its storage cluster.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of a NetworkFenceClass
                      rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                required:
                - className
                type: object
              nodeName:
                description: The one node that the device switches.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: must be the name of a Node
                  rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
              nodeSelector:
                description: >-
                  The nodes that the device switches. A BMC's address or an agent's parameters
                  must then tell them apart, with `${nodeName}` or `${instanceID}` (the last part of
                  the Node's providerID).
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The key of a label.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a label key
                            rule: >-
                              self.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                        operator:
                          description: How the label relates to `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: At least one for In and NotIn, and none for Exists and DoesNotExist.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 5000
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                      - message: must have no other fields than key, operator, values
                        rule: >-
                          size(dyn(self)) == [has(self.key), has(self.operator),
                          has(self.values)].filter(isSet, isSet).size()
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be present, with these values.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: an entry is not a label key
                      messageExpression: "'\"%s\" is not a label key'.format([self.filter(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))[0]])"
                      rule: "!self.exists(key, !key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: must have no other fields than matchExpressions, matchLabels
                  rule: >-
                    size(dyn(self)) == [has(self.matchExpressions),
                    has(self.matchLabels)].filter(isSet, isSet).size()
              powerTimeout:
                description: "How long a power-off may take. No later level or method but Storage releases anything until it has landed, or this time has passed. Default: 60s, or 150s for ec2 and for a fence agent that is not on the allow-list."
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 5m, spelled like 500ms, 90s or 1m30s
                  rule: >-
                    self.matches('^(0|([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+)$') &&
                    duration(self) >= duration('1s') && duration(self) <= duration('5m')
              proxmox:
                description: A Proxmox VE cluster. A node's VM is found by its providerID or system UUID.
                properties:
                  address:
                    description: The URL of one of the cluster's hosts, such as `https://pve.example.com:8006`.
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: must be https://HOST[:PORT]
                      rule: >-
                        self.matches(r'^(?i:https?)://([A-Za-z0-9][-A-Za-z0-9._]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(?i:/sdk|/api2/json)?/?$')
                  addresses:
                    description: "In place of address: several hosts of one cluster, since the one that is asked may have died."
                    items:
                      maxLength: 300
                      pattern: >-
                        ^(?i:https?)://([A-Za-z0-9][-A-Za-z0-9._]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(?i:/api2/json)?/?$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                  caSecret:
                    description: >-
                      A Secret in the namespace `fencepost`, whose key `ca.crt` holds the CA of the
                      server's certificate.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                  certSHA256:
                    description: >-
                      Accept only the certificate with this SHA-256 fingerprint, whatever name it is
                      for. Colons, spaces and openssl's `sha256 Fingerprint=` are optional.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: must be 64 hexadecimal digits, as openssl x509 -fingerprint -sha256 prints them
                      rule: self.matches(r'^([^=]*=)?[:\s]*([0-9A-Fa-f][:\s]*){64}$')
                  credentialsSecret:
                    description: "A Secret in the namespace `fencepost` with an API token: its ID, `USER@REALM!NAME`, as `username`, and its secret as `password`."
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                  insecureSkipVerify:
                    description: "Accept any certificate. Whoever can intercept the traffic then learns the password and can forge a proof. Default: false."
                    type: boolean
                required:
                - credentialsSecret
                type: object
                x-kubernetes-validations:
                - message: set at most one of caSecret, certSHA256 and insecureSkipVerify
                  rule: "[has(self.caSecret), has(self.certSHA256), has(self.insecureSkipVerify) && self.insecureSkipVerify].filter(isSet, isSet).size() <= 1"
                - fieldPath: .address
                  message: set exactly one of address and addresses
                  rule: has(self.address) != has(self.addresses)
              redfish:
                description: A BMC that speaks Redfish.
                properties:
                  address:
                    description: >-
                      The BMC's URL, such as `https://bmc-n1.example.com`. It may end in the path of
                      a system. Metal3's Redfish addresses work too.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: "must not hold credentials: put them in credentialsSecret"
                      rule: "!self.matches('^[^/]*//[^/]*@')"
                    - message: >-
                        must be SCHEME://HOST[:PORT][/PATH], where SCHEME is https, http, or one of
                        redfish, redfish-virtualmedia, idrac-redfish, idrac-virtualmedia, ilo5-redfish and
                        ilo5-virtualmedia with an optional +http or +https; the only placeholders are
                        ${nodeName} and ${instanceID}
                      rule: >-
                        self.matches(r'^[^/]*//[^/]*@|^(?i:https?|(redfish|redfish-virtualmedia|(idrac|ilo5)-(redfish|virtualmedia))([+]https?)?)://(([-A-Za-z0-9._]|[$][{](nodeName|instanceID)[}])+|\[[0-9A-Fa-f:.]+\])(:([0-9]|[$][{](nodeName|instanceID)[}]){1,5})?(/([-A-Za-z0-9._~:%+=,@/]|[$][{](nodeName|instanceID)[}])*)?$')
                  addresses:
                    description: "In place of address: many BMCs, each of which is matched to its node by system UUID."
                    items:
                      maxLength: 300
                      pattern: >-
                        ^(?i:https?|(redfish|redfish-virtualmedia|(idrac|ilo5)-(redfish|virtualmedia))([+]https?)?)://([A-Za-z0-9][-A-Za-z0-9._]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(/[-A-Za-z0-9._~:%+=,/]*)?$
                      type: string
                    maxItems: 3000
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                  caSecret:
                    description: >-
                      A Secret in the namespace `fencepost`, whose key `ca.crt` holds the CA of the
                      server's certificate.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                  certSHA256:
                    description: >-
                      Accept only the certificate with this SHA-256 fingerprint, whatever name it is
                      for. Colons, spaces and openssl's `sha256 Fingerprint=` are optional.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: must be 64 hexadecimal digits, as openssl x509 -fingerprint -sha256 prints them
                      rule: self.matches(r'^([^=]*=)?[:\s]*([0-9A-Fa-f][:\s]*){64}$')
                  credentialsSecret:
                    description: A Secret in the namespace `fencepost`, with the keys `username` and `password`.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                  insecureSkipVerify:
                    description: "Accept any certificate. Whoever can intercept the traffic then learns the password and can forge a proof. Default: false."
                    type: boolean
                required:
                - credentialsSecret
                type: object
                x-kubernetes-validations:
                - message: set at most one of caSecret, certSHA256 and insecureSkipVerify
                  rule: "[has(self.caSecret), has(self.certSHA256), has(self.insecureSkipVerify) && self.insecureSkipVerify].filter(isSet, isSet).size() <= 1"
                - fieldPath: .address
                  message: set exactly one of address and addresses
                  rule: has(self.address) != has(self.addresses)
                - fieldPath: .credentialsSecret
                  message: must hold no placeholder with addresses, since every BMC of the list is sent it
                  rule: "!has(self.addresses) || !self.credentialsSecret.contains('${')"
              unsafeSkipIdentityCheck:
                description: "Use the device although neither a system UUID, an instance ID nor a drill has shown that it switches the node's machine. A wrong address then stops another machine, and the node's pods run twice. Default: false."
                type: boolean
              vsphere:
                description: A vCenter. A node's VM is found by its providerID or system UUID.
                properties:
                  address:
                    description: The vCenter's URL, such as `https://vcenter.example.com`.
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: must be https://HOST[:PORT]
                      rule: >-
                        self.matches(r'^(?i:https?)://([A-Za-z0-9][-A-Za-z0-9._]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(?i:/sdk|/api2/json)?/?$')
                  caSecret:
                    description: >-
                      A Secret in the namespace `fencepost`, whose key `ca.crt` holds the CA of the
                      server's certificate.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                  certSHA256:
                    description: >-
                      Accept only the certificate with this SHA-256 fingerprint, whatever name it is
                      for. Colons, spaces and openssl's `sha256 Fingerprint=` are optional.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: must be 64 hexadecimal digits, as openssl x509 -fingerprint -sha256 prints them
                      rule: self.matches(r'^([^=]*=)?[:\s]*([0-9A-Fa-f][:\s]*){64}$')
                  credentialsSecret:
                    description: A Secret in the namespace `fencepost`, with the keys `username` and `password`.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be the name of an object, which may hold ${nodeName} or ${instanceID}
                      rule: >-
                        self.matches(r'^([a-z0-9]|[$][{](nodeName|instanceID)[}])([-a-z0-9.]|[$][{](nodeName|instanceID)[}])*$')
                  insecureSkipVerify:
                    description: "Accept any certificate. Whoever can intercept the traffic then learns the password and can forge a proof. Default: false."
                    type: boolean
                required:
                - address
                - credentialsSecret
                type: object
                x-kubernetes-validations:
                - message: set at most one of caSecret, certSHA256 and insecureSkipVerify
                  rule: "[has(self.caSecret), has(self.certSHA256), has(self.insecureSkipVerify) && self.insecureSkipVerify].filter(isSet, isSet).size() <= 1"
            type: object
            x-kubernetes-validations:
            - message: set exactly one of nodeName and nodeSelector
              rule: has(self.nodeName) != has(self.nodeSelector)
            - message: set exactly one of redfish, ipmi, proxmox, vsphere, ec2, agent, networkFence
              rule: "[has(self.redfish), has(self.ipmi), has(self.proxmox), has(self.vsphere), has(self.ec2), has(self.agent), has(self.networkFence)].filter(isSet, isSet).size() == 1"
            - fieldPath: .redfish.address
              message: >-
                must use ${nodeName} or ${instanceID} with a nodeSelector, or all its nodes
                would share one switch
              rule: "!(has(self.nodeSelector) && has(self.redfish) && has(self.redfish.address) && !self.redfish.address.matches('[$][{](nodeName|instanceID)[}]'))"
            - fieldPath: .ipmi.address
              message: >-
                must use ${nodeName} or ${instanceID} with a nodeSelector, or all its nodes
                would share one switch
              rule: "!(has(self.nodeSelector) && has(self.ipmi) && has(self.ipmi.address) && !self.ipmi.address.matches('[$][{](nodeName|instanceID)[}]'))"
            - fieldPath: .agent.parameters
              message: >-
                must use ${nodeName} or ${instanceID} with a nodeSelector, or all its nodes
                would share one switch
              rule: "!has(self.nodeSelector) || !has(self.agent) || has(self.agent.parameters) && self.agent.parameters.exists(key, self.agent.parameters[key].matches('[$][{](nodeName|instanceID)[}]')) || has(self.agent.parametersSecret) && self.agent.parametersSecret.matches('[$][{](nodeName|instanceID)[}]')"
            - fieldPath: .redfish.address
              message: "plain HTTP sends the password unencrypted: use HTTPS, or set insecureSkipVerify to accept that"
              optionalOldSelf: true
              rule: "!has(self.redfish) || !has(self.redfish.address) || !self.redfish.address.matches('^(?i:([-a-z0-9]+[+])?http)://') || self.redfish.?insecureSkipVerify.orValue(false) || oldSelf.?redfish.?address.orValue('') == self.redfish.address && !oldSelf.?redfish.?insecureSkipVerify.orValue(false)"
          status:
            default:
              observedGeneration: 0
            description: What the checks found. A device is checked while its nodes are healthy.
            properties:
              conditions:
                description: "Verified: the last check of each node was good. Ready: the same, under the name that GitOps tools read."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                description: >-
                  The generation that `targets` is about. An edit of the spec starts the checks
                  afresh.
                format: int64
                type: integer
              storage:
                description: "For networkFence: what holds for all of its nodes."
                properties:
                  className:
                    description: The NetworkFenceClass.
                    type: string
                  clusterID:
                    description: Its parameter clusterID.
                    type: string
                  driver:
                    description: Its provisioner.
                    type: string
                  onlyControllerOn:
                    description: The node that runs every CSI-Addons controller, if one does.
                    type: string
                  onlySidecarOn:
                    description: The node that runs every sidecar that can fence, if one does.
                    type: string
                  problem:
                    description: Why no node can be fenced.
                    properties:
                      message:
                        description: In a sentence.
                        type: string
                      reason:
                        description: In a word.
                        type: string
                    required:
                    - message
                    - reason
                    type: object
                  trialFailure:
                    description: Why the last trial of CSI-Addons failed.
                    properties:
                      message:
                        description: In a sentence.
                        type: string
                      reason:
                        description: In a word.
                        type: string
                    required:
                    - message
                    - reason
                    type: object
                type: object
              targets:
                description: What the checks found, for each node.
                items:
                  properties:
                    firstVerifiedAt:
                      description: "With no system UUID: when the device first passed a check."
                      format: date-time
                      type: string
                    instanceID:
                      description: The value of `${instanceID}`, pinned by the first good check.
                      type: string
                    machine:
                      description: "The machine that the last good check found for the node: a BMC's address, a VM or an instance."
                      type: string
                    message:
                      description: What is wrong, in a sentence.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    nodeUID:
                      description: The Node that was checked. A later one of the same name is checked afresh.
                      type: string
                    provedAt:
                      description: "With no system UUID: when a drill showed that the device switches this node's machine."
                      format: date-time
                      type: string
                    provedWith:
                      description: >-
                        The other devices that were switched in that drill. It counts only while they
                        are in this one's level.
                      items:
                        type: string
                      type: array
                    reason:
                      description: What is wrong, in a word.
                      type: string
                    secretParameters:
                      description: >-
                        A digest of the parameters in its Secret that are no credentials. A drill
                        counts only while they stay the same.
                      type: string
                    storage:
                      description: "For networkFence: the node's storage addresses, and the boot that they are of."
                      properties:
                        addresses:
                          description: Every address that the node's storage clients were seen to have in that boot.
                          items:
                            type: string
                          type: array
                        bootID:
                          description: The kernel's random name for one boot.
                          type: string
                        onNodeNetwork:
                          description: They are among the Node's own addresses.
                          type: boolean
                        ruledOut:
                          description: Why the boot gives no proof, whatever is seen later.
                          properties:
                            message:
                              description: In a sentence.
                              type: string
                            reason:
                              description: In a word.
                              type: string
                          required:
                          - message
                          - reason
                          type: object
                        sidecarStarted:
                          description: >-
                            When the node's CSI-Addons sidecar last started. Until that changes, a later
                            boot is not pinned.
                          type: string
                      type: object
                    systemUUID:
                      description: The system UUID on which the device and the node agreed.
                      type: string
                    trust:
                      description: "Unchecked: used only by `fencepost fence`. Verified, or Failing since a good check: used, once it is known to switch this machine. Wrong: never used."
                      enum:
                      - Unchecked
                      - Verified
                      - Failing
                      - Wrong
                      type: string
                  type: object
                type: array
              unmatchedAddresses:
                description: Those of `addresses` that are matched to no node.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: FenceDevice
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeincidents.fencepost.dev
spec:
  group: fencepost.dev
  names:
    categories:
    - fencepost
    kind: NodeIncident
    plural: nodeincidents
    shortNames:
    - ninc
    singular: nodeincident
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.proof.method
      name: Proof
      type: string
    - jsonPath: .status.conditions[?(@.message!='')].reason
      name: Blocked
      type: string
    - jsonPath: .status.outcome
      name: Outcome
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.evidence.verdict
      name: Verdict
      priority: 1
      type: string
    - jsonPath: .status.policy
      name: Policy
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='Blocked')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "One episode of one node's sickness: its state, the evidence and the timeline. Closed incidents are the budget's ledger."
        properties:
          spec:
            description: The node, and what people have asked for.
            properties:
              abortRequested:
                default: false
                description: Undo what can be undone, and close. `fencepost abort` sets it.
                type: boolean
              confirmedBootID:
                description: >-
                  Someone confirms that the machine is off, in this boot. `fencepost confirm`
                  sets it. It is refused if the kubelet's Lease is no longer `status.lastLease`.
                type: string
              fenceRequested:
                default: false
                description: Fence the node whatever its verdict. `fencepost fence` sets it.
                type: boolean
              mode:
                default: Observe
                description: The mode of the node's policy. The aggregator keeps it up to date.
                enum:
                - Observe
                - Enforce
                type: string
              nodeName:
                description: The node. It cannot be changed.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: must be the name of a Node
                  rule: self.matches(r'^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                - message: cannot be changed
                  rule: self == oldSelf
              nodeUID:
                description: >-
                  If set, the incident is about the Node with this UID, and not a later one of
                  the same name.
                type: string
              requestBootID:
                description: "The request for a fence holds only for this boot. Default: the one in which the aggregator first sees it."
                type: string
              requestExpiresAt:
                description: "The request for a fence is dropped at this time, unless there is a proof by then. Default: after ten minutes."
                format: date-time
                type: string
              requestedBy:
                description: >-
                  Who has just made one of these requests. The aggregator moves each entry to
                  `status.requests`.
                items:
                  properties:
                    reason:
                      description: What they gave as `--reason`.
                      maxLength: 256
                      type: string
                    request:
                      description: What was asked for.
                      enum:
                      - Fence
                      - Drill
                      - Confirm
                      - Abort
                      type: string
                    user:
                      description: The name by which the API server knows whoever asked. It refuses anyone else's.
                      maxLength: 1024
                      type: string
                  required:
                  - request
                  type: object
                maxItems: 16
                type: array
            required:
            - nodeName
            type: object
          status:
            description: Each step is stored here before it is taken. Only the leader writes it.
            properties:
              awaitedPowerOff:
                description: >-
                  The FenceDevices whose power-off is on its way. No other level or method gives
                  a proof meanwhile.
                items:
                  type: string
                type: array
              bootID:
                description: The boot that the incident is about.
                type: string
              closedAt:
                description: When everything was undone. The incident is kept for 30 days from here.
                format: date-time
                type: string
              conditions:
                description: "Blocked: why the incident cannot go on, and what would unblock it. Released and Closed appear, as True, once the incident has come that far."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              contained:
                description: >-
                  The node may carry fencepost's NoSchedule taint and condition, and its pods may
                  be marked not ready.
                type: boolean
              controlPlane:
                description: The node is a control-plane node, of which one is fenced at a time.
                type: boolean
              csiBlocklists:
                description: >-
                  The node has persistent volumes, and a ceph-csi that blocklists it for that
                  taint.
                type: boolean
              destroyed:
                description: The machine's platform says that it is destroyed, so it is Off for good.
                type: boolean
              evidence:
                description: Who saw what, when the incident opened or its fence began.
                properties:
                  reason:
                    description: Why, in a sentence.
                    type: string
                  verdict:
                    description: What the votes came to.
                    enum:
                    - Down
                    - Hung
                    - Isolated
                    - AgentDown
                    - Healthy
                    - Unknown
                    - Suspect
                    type: string
                  votes:
                    description: One for each observer.
                    items:
                      properties:
                        detail:
                          description: How long its probes went unanswered, or why it abstained.
                          type: string
                        observer:
                          description: The node that voted.
                          type: string
                        vote:
                          description: Reached, Unreachable or Abstain.
                          type: string
                        zone:
                          description: The observer's zone.
                          type: string
                      type: object
                    type: array
                type: object
              fenceStartedAt:
                description: When the budget admitted the fence.
                format: date-time
                type: string
              foundOff:
                description: The machine was already off each time that a power-off was sent.
                type: boolean
              givenBack:
                description: >-
                  The release kept failing, so the machine is switched on again to run what is
                  left on it.
                properties:
                  failure:
                    description: What the release failed with.
                    type: string
                  until:
                    description: If the node is not back by this time, it is fenced again.
                    format: date-time
                    type: string
                required:
                - failure
                - until
                type: object
              heldDevices:
                description: >-
                  How to reach each device that may have to be switched on again, whatever
                  becomes of its FenceDevice.
                items:
                  description: A FenceDevice as it was when the incident first used it.
                  properties:
                    identified:
                      description: It was known to switch the node's machine.
                      type: boolean
                    instanceID:
                      description: The value of `${instanceID}`.
                      type: string
                    machine:
                      description: As in the FenceDevice's status.
                      type: string
                    name:
                      description: The FenceDevice's name.
                      type: string
                    nodeSystemUUID:
                      description: The node's system UUID. A machine that gives another is not switched on.
                      type: string
                    providerID:
                      description: The Node's providerID, for a device that finds its machine by that.
                      type: string
                    secretParameters:
                      description: >-
                        As in the FenceDevice's status. If they change, the Secret may lead to another
                        machine, and is not used.
                      type: string
                    spec:
                      description: The FenceDevice's spec, which holds no secret.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    systemUUID:
                      description: The system UUID on which the device and the node had agreed.
                      type: string
                    wrong:
                      description: Why it has since been marked wrong.
                      type: string
                  type: object
                type: array
              inService:
                description: >-
                  The node has been seen with no sign of maintenance and no exclusion, so it is
                  never parked.
                type: boolean
              kubeletLease:
                description: The last renewal of the kubelet's Lease that is known to come from this boot.
                type: string
              lastLease:
                description: >-
                  The kubelet's Lease as seen before any confirmation. A confirmation counts only
                  while it stands so.
                type: string
              leader:
                description: >-
                  The leader that last took the incident over. Writing it voids any write of the
                  one before that is still under way.
                type: string
              nodeUID:
                description: The UID of a Node.
                type: string
              onlyIfOff:
                description: >-
                  A limit or the maintenance grace forbids switching the machine off. The fence
                  goes on only if it is off already.
                type: boolean
              openedAt:
                description: When the incident opened. The maintenance grace runs from here.
                format: date-time
                type: string
              outOfService:
                description: The node may carry fencepost's out-of-service taint.
                type: boolean
              outOfServiceAt:
                description: When that taint was added or, if it has been, lifted.
                format: date-time
                type: string
              outcome:
                description: Why the incident is closed, or is being undone in order to close.
                enum:
                - Recovered
                - NotCured
                - CameBack
                - Rebooted
                - Relapsed
                - NodeGone
                - Replaced
                - Aborted
                - Duplicate
                type: string
              parked:
                description: >-
                  The node was drained or excluded before it fell silent, so the budget may leave
                  it out.
                type: boolean
              pendingPowerOff:
                description: >-
                  A power-off that was never seen to land. If it does, the machine is switched on
                  again.
                properties:
                  devices:
                    description: The FenceDevices that were sent it.
                    items:
                      type: string
                    type: array
                  until:
                    description: A machine that still runs at this time is taken to have escaped it.
                    format: date-time
                    type: string
                required:
                - devices
                - until
                type: object
              phase:
                description: >-
                  Detected, Repairing, Fencing, Fenced (a proof is stored), Released, Recovering
                  or Closed.
                enum:
                - Detected
                - Repairing
                - Fencing
                - Fenced
                - Released
                - Recovering
                - Closed
                type: string
              pinnedBy:
                description: >-
                  The FenceDevices that are asked whether the machine has been destroyed, even
                  once its Node is gone.
                items:
                  type: string
                type: array
              policy:
                description: The NodePolicy whose budget the incident counts against.
                type: string
              proof:
                description: >-
                  Why this boot of the node is known to have stopped, or to be refused by its
                  storage.
                properties:
                  bootID:
                    description: The kernel's random name for one boot.
                    type: string
                  devices:
                    description: The FenceDevices that read Off.
                    items:
                      type: string
                    type: array
                  kubeletLease:
                    description: >-
                      The kubelet's Lease while the machine was known to be off. Any other may come
                      from a later boot.
                    type: string
                  method:
                    description: How it is known.
                    enum:
                    - Power
                    - Watchdog
                    - UnsafeAssumeOff
                    - Manual
                    - Storage
                    type: string
                  nodeUID:
                    description: The UID of a Node.
                    type: string
                  time:
                    description: When it became known.
                    format: date-time
                    type: string
                required:
                - bootID
                - method
                - nodeUID
                - time
                type: object
              remediatedAt:
                description: When the budget admitted a Template step, which counts as the incident's fence.
                format: date-time
                type: string
              repair:
                description: Present once one of the policy's triggers has tripped.
                properties:
                  abortedWhileUp:
                    description: >-
                      The node was up when the incident was aborted, so the abort does not cover its
                      going down.
                    type: boolean
                  begun:
                    description: The budget has admitted the first step.
                    type: boolean
                  causes:
                    description: The triggers that have tripped.
                    items:
                      properties:
                        lastBeat:
                          description: The value at which the heartbeat stood still.
                          type: string
                        trigger:
                          description: A condition with its status, or a heartbeat's annotation.
                          type: string
                      type: object
                    type: array
                  cordoned:
                    description: The node may carry fencepost's cordon.
                    type: boolean
                  leased:
                    description: The incident may hold the node's medik8s Lease.
                    type: boolean
                  remediations:
                    description: The remediation objects that may exist.
                    items:
                      properties:
                        givenUp:
                          description: It has failed or timed out, or a fence has taken over.
                          type: boolean
                        made:
                          description: The object is known to have been made.
                          type: boolean
                        takenUp:
                          description: Its remediator has said that it is at work.
                          type: boolean
                        template:
                          description: A medik8s remediation template.
                          properties:
                            apiVersion:
                              description: The template's group and version.
                              type: string
                            kind:
                              description: The template's kind.
                              type: string
                            name:
                              description: The template's name.
                              type: string
                            namespace:
                              description: The template's namespace, unless its kind is cluster-scoped.
                              type: string
                          type: object
                      type: object
                    type: array
                  step:
                    description: The place in `steps`, from 0, of the step that is under way or comes next.
                    format: int64
                    maximum: 4294967295.0
                    minimum: 0.0
                    type: integer
                  stepEndsAt:
                    description: When that step times out.
                    format: date-time
                    type: string
                  stepStartedAt:
                    description: When that step began.
                    format: date-time
                    type: string
                  steps:
                    description: The policy's steps. If they change, the repair is undone.
                    items:
                      type: string
                    type: array
                  triggers:
                    description: The policy's triggers. If they change, the repair is undone.
                    items:
                      type: string
                    type: array
                  uncured:
                    description: >-
                      The condition types and heartbeats that the Fence step did not cure. They start
                      no repair until they have cleared, or this incident is deleted.
                    items:
                      type: string
                    type: array
                  undoing:
                    description: The policy was switched to Observe mode, and the steps are being undone.
                    type: boolean
                type: object
              requests:
                description: Who asked for a fence, a confirmation or an abort, and why.
                items:
                  properties:
                    reason:
                      description: What they gave as `--reason`.
                      maxLength: 256
                      type: string
                    request:
                      description: What was asked for.
                      enum:
                      - Fence
                      - Drill
                      - Confirm
                      - Abort
                      type: string
                    time:
                      description: When the leader saw it.
                      format: date-time
                      type: string
                    user:
                      description: The name by which the API server knows whoever asked. It refuses anyone else's.
                      maxLength: 1024
                      type: string
                  required:
                  - request
                  - time
                  type: object
                type: array
              shuttingDown:
                description: The agent or the kubelet said that the machine was shutting down.
                type: boolean
              silentBefore:
                description: >-
                  The other nodes that were silent before the last power-off. Any further one
                  points to a wrong device.
                items:
                  type: string
                type: array
              silentSince:
                description: When the node fell silent.
                format: date-time
                type: string
              spentOnRepair:
                description: >-
                  The node was not dead when the budget admitted it, so this counts only against
                  later repairs.
                type: boolean
              staysOff:
                description: >-
                  The machine is left off for someone else to switch on, whatever becomes of the
                  incident, its policy or its Node.
                type: boolean
              storage:
                description: What the method Storage has done.
                properties:
                  fence:
                    description: It is stored before its NetworkFences are made, and stays until they are gone.
                    properties:
                      cameBack:
                        description: The fenced boot has been heard again since then.
                        type: boolean
                      lifting:
                        description: Why the fence is being lifted. There is no way back from that.
                        enum:
                        - NothingReleased
                        - Rebooted
                        - Stopped
                        - Operator
                        type: string
                      mayLandLate:
                        description: A call took so long that it may land after the one that follows it.
                        type: boolean
                      objects:
                        description: >-
                          One NetworkFence for each class. Ceph keeps one entry for an address, so they
                          are lifted together.
                        items:
                          description: One cluster of one CSI driver, as a NetworkFenceClass names it.
                          properties:
                            addresses:
                              description: The node's storage addresses.
                              items:
                                type: string
                              type: array
                            className:
                              description: The NetworkFenceClass.
                              type: string
                            clusterID:
                              description: Its parameter clusterID.
                              type: string
                            driver:
                              description: Its provisioner.
                              type: string
                            name:
                              description: The NetworkFence's name.
                              type: string
                            stage:
                              description: Planned (it may exist), Made, or Unfenced (only its deletion is left).
                              enum:
                              - Planned
                              - Made
                              - Unfenced
                              type: string
                          type: object
                        type: array
                      released:
                        description: >-
                          A pod or a volume may have been released, so the fenced boot must never write
                          again.
                        type: boolean
                      silentAgainAt:
                        description: >-
                          When it failed once more after that. This is a new failure, which may be the
                          reboot that was asked for.
                        format: date-time
                        type: string
                      systemUUID:
                        description: The machine that was fenced. A new boot of another one does not lift the fence.
                        type: string
                      unansweredSince:
                        description: Since when a call has had no answer. A new leader goes on counting from here.
                        format: date-time
                        type: string
                    type: object
                  lifted:
                    description: >-
                      The NetworkFences that were lifted. One that appears again was made by a
                      request that landed late.
                    items:
                      type: string
                    type: array
                  ruledOut:
                    description: Why this incident gets no further Storage proof.
                    type: string
                type: object
              strayPowerOff:
                description: >-
                  A power-off was repeated or lost sight of, so one may land even after the
                  devices have read Off.
                type: boolean
              suppressing:
                description: >-
                  The incident was aborted or its machine destroyed, and no new one opens until
                  the node has come back.
                type: boolean
              switchedOff:
                description: >-
                  The FenceDevices that may hold the node off, in the order in which they were
                  used. fencepost owes them a power-on, and goes on trying after the incident has
                  closed.
                items:
                  type: string
                type: array
              timeline:
                description: Each step with its time. A long one loses entries from its middle.
                items:
                  properties:
                    message:
                      description: What happened, in a sentence.
                      type: string
                    step:
                      description: One word, which is also the reason of the step's Event.
                      type: string
                    time:
                      description: By the leader's clock.
                      format: date-time
                      type: string
                  required:
                  - message
                  - step
                  - time
                  type: object
                type: array
              timesGivenBack:
                description: How often the machine has been given back. Each time it gets longer to return.
                format: int64
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              workloads:
                description: >-
                  The pods that were on the node, and what became of each. Those that need
                  failover come first.
                items:
                  properties:
                    label:
                      description: A label by which its replacement is looked for.
                      type: string
                    lostAt:
                      description: When the node fell silent.
                      format: date-time
                      type: string
                    message:
                      description: What it waits for, or why it stays.
                      type: string
                    name:
                      description: The pod's name.
                      type: string
                    namespace:
                      description: The pod's namespace.
                      type: string
                    owner:
                      description: Its controller, as `Kind/name`.
                      type: string
                    ownerAPIVersion:
                      description: The controller's group and version.
                      type: string
                    ownerUID:
                      description: The controller's UID.
                      type: string
                    readyAt:
                      description: When its replacement turned Ready.
                      format: date-time
                      type: string
                    replacement:
                      description: The name of the pod that has replaced it.
                      type: string
                    state:
                      description: >-
                        Waiting (for a release), Stayed (on the node), Released (its replacement is not
                        Ready yet), Held (by a finalizer), Deleted (it has no controller) or Replaced.
                      enum:
                      - Waiting
                      - Stayed
                      - Released
                      - Held
                      - Deleted
                      - Replaced
                      type: string
                    uid:
                      description: The UID of a pod.
                      type: string
                    volumes:
                      description: Its first eight PersistentVolumeClaims.
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              workloadsFollowedUntil:
                description: Replacements are looked for until this time, also after the incident has closed.
                format: date-time
                type: string
              workloadsOmitted:
                description: How many more there were than `workloads` has room for.
                format: int64
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: NodeIncident
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodewatchdogs.fencepost.dev
spec:
  group: fencepost.dev
  names:
    categories:
    - fencepost
    kind: NodeWatchdog
    plural: nodewatchdogs
    shortNames:
    - nwd
    singular: nodewatchdog
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.generation
      name: Generation
      type: integer
    - jsonPath: .spec.timeoutSeconds
      name: Timeout
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.leaseMilliseconds
      name: Lease-ms
      priority: 1
      type: integer
    - jsonPath: .spec.bootID
      name: Boot
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The arming of the watchdog of the node with the same name. Only the leader
          writes it.
        properties:
          spec:
            description: The terms of one arming.
            properties:
              agentRights:
                description: >-
                  A digest of the agent's ServiceAccount, roles and bindings. An agent that loses
                  its rights disarms.
                type: string
              bootID:
                description: The boot for which the watchdog is armed.
                type: string
              generation:
                description: Names this arming. Any change of the other fields is a new generation.
                format: int64
                minimum: 0.0
                type: integer
              leaseMilliseconds:
                description: "L: how long a grant lasts."
                format: int64
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              nodeUID:
                description: The Node whose watchdog this is.
                type: string
              podUID:
                description: The agent pod that holds the device.
                type: string
              timeoutSeconds:
                description: "W: the watchdog's timeout."
                format: int64
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
              witnesses:
                description: The UIDs of the nodes that grant leases beside the leader.
                items:
                  description: The UID of a Node.
                  type: string
                type: array
            required:
            - agentRights
            - bootID
            - generation
            - leaseMilliseconds
            - nodeUID
            - podUID
            - timeoutSeconds
            - witnesses
            type: object
            x-kubernetes-validations:
            - fieldPath: .generation
              message: must not fall
              rule: self.generation >= oldSelf.generation
            - fieldPath: .generation
              message: must rise with any change of the spec
              rule: self.generation != oldSelf.generation || self == oldSelf
          status:
            description: How far this generation has come.
            properties:
              keyID:
                description: Names the secret from which this generation's lease keys are derived.
                type: string
              message:
                description: Why the watchdog is not armed.
                type: string
              phase:
                description: Offered, then Armed, then Disarmed. One generation never goes back.
                enum:
                - Offered
                - Armed
                - Disarmed
                type: string
              timeoutsToReset:
                description: >-
                  How many timeouts the device may take to fire. An arming without it gives no
                  proof.
                format: int64
                maximum: 4294967295.0
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: NodeWatchdog
        type: object
        x-kubernetes-validations:
        - fieldPath: .status.phase
          message: goes from Offered to Armed to Disarmed, and never back within one generation
          rule: "self.spec.generation != oldSelf.spec.generation || (has(self.status) && has(self.status.phase) ? self.status.phase : 'Disarmed') == (has(oldSelf.status) && has(oldSelf.status.phase) ? oldSelf.status.phase : 'Disarmed') || (has(oldSelf.status) && has(oldSelf.status.phase) ? oldSelf.status.phase : 'Disarmed') == 'Offered' || (has(self.status) && has(self.status.phase) ? self.status.phase : 'Disarmed') == 'Disarmed'"
    served: true
    storage: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-agent
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: agent
rules:
  - {apiGroups: [fencepost.dev], resources: [nodewatchdogs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-aggregator
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
rules:
  # To contain, release and recover.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, csidrivers], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get]}
  # For the method Storage.
  - {apiGroups: [csiaddons.openshift.io], resources: [csiaddonsnodes, networkfenceclasses], verbs: [get, list, watch]}
  - {apiGroups: [csiaddons.openshift.io], resources: [networkfences], verbs: [list, watch, create, patch, delete]}
  # On Nodes, and on the owners of the pods that they lose.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # To forecast which webhooks would die with a node, and whether Longhorn would act on its death.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - {apiGroups: [longhorn.io], resources: [settings], resourceNames: [node-down-pod-deletion-policy], verbs: [list]}
  # To learn which node an agent speaks for.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [fencepost.dev], resources: [nodepolicies, fencedevices], verbs: [get, list, watch]}
  - {apiGroups: [fencepost.dev], resources: [nodepolicies/status, fencedevices/status], verbs: [update]}
  - apiGroups: [fencepost.dev]
    resources: [nodeincidents, nodewatchdogs]
    verbs: [get, list, watch, create, update, delete]
  # To keep Metal3 from powering a fenced host on.
  - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [get, list, patch]}
  # An agent that loses its rights disarms, so a watchdog's proof checks that they are unchanged.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [fencepost-agent]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-gate
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
rules:
  # What a readiness gate waits for. Unused until a policy has one.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-on-call
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: on-call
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-ext-remediation
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
# Each remediator ships a ClusterRole with this label, for its own kinds.
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rbac.ext-remediation/aggregate-to-ext-remediation: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-node-leases
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
rules:
  # A Role cannot stand in medik8s-leases, which may not exist yet. The policy below narrows these instead.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update, delete]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [medik8s-leases], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-drain
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
rules:
  # For a policy's Drain step.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencepost-workloads
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
rules:
  # Unused until a policy has `kubevirt`. Patroni's Secrets are granted by a Role in their own namespace.
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [list, watch, patch]}
  # To tell whether a node is going to get a virt-handler.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-agent
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-agent}
subjects:
  - {kind: ServiceAccount, name: fencepost-agent, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-aggregator
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-aggregator}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-gate
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-gate}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-ext-remediation
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-ext-remediation}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-node-leases
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-node-leases}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-drain
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-drain}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencepost-workloads
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencepost-workloads}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fencepost-agent
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: agent
rules:
  # To find the aggregator's replicas, and to trust them.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [fencepost-ca], verbs: [get]}
  # To see that its own pod is terminating, before it disarms.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fencepost-aggregator
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
rules:
  # RBAC cannot limit `create` to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fencepost], verbs: [get, update]}
  # The devices' credentials, and its own CA.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create]}
  # The CA's certificate, and the reports and assignments of the configmap transport. On OpenShift, it takes
  # `delete` to give one to a Node that was made again.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [fencepost-agent], verbs: [get]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    resourceNames: [fencepost-agent]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fencepost-aggregator
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fencepost-agent-scc
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: agent
rules:
  # Of OpenShift's own SCCs, only this one allows the host's network and a host path to root with NET_RAW.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fencepost-agent
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fencepost-agent}
subjects:
  - {kind: ServiceAccount, name: fencepost-agent, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fencepost-aggregator
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fencepost-aggregator}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fencepost-aggregator
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fencepost-aggregator}
subjects:
  - {kind: ServiceAccount, name: fencepost-aggregator, namespace: fencepost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fencepost-agent-scc
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fencepost-agent-scc}
subjects:
  - {kind: ServiceAccount, name: fencepost-agent, namespace: fencepost}
---
apiVersion: v1
kind: Service
metadata:
  name: fencepost-aggregator
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  # Agents read its EndpointSlices and report to every replica, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
  ports:
    - {name: intake, port: 9742, targetPort: intake, protocol: TCP}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fencepost-agent
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fencepost
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fencepost
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: fencepost-agent
      hostNetwork: true
      dnsPolicy: Default
      # Time to disarm the watchdog.
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "fencepost.dev/fencepost:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/fencepost-agent]
          args:
            - --transport=grpc
            - --port=9741
            - --boot-id-file=/host/boot_id
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: RUST_LOG, value: "info"}
          ports:
            - {name: peer, containerPort: 9741, protocol: TCP}
          readinessProbe:
            httpGet: {path: /healthz, port: peer}
            periodSeconds: 2
            timeoutSeconds: 2
          # Tolerant, since a busy node must not lose the agent that pets its watchdog.
          livenessProbe:
            httpGet: {path: /healthz, port: peer}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            # Kubernetes makes an added capability effective only for root.
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_RAW]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/fencepost, readOnly: true}
            - {name: boot-id, mountPath: /host/boot_id, readOnly: true}
      volumes:
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: fencepost.dev, expirationSeconds: 86400}
        - name: boot-id
          hostPath: {path: /proc/sys/kernel/random/boot_id, type: File}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fencepost-aggregator
  namespace: fencepost
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fencepost
      app.kubernetes.io/component: aggregator
  strategy:
    type: RollingUpdate
    # A further replica may have no node to itself.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fencepost
        app.kubernetes.io/component: aggregator
    spec:
      serviceAccountName: fencepost-aggregator
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/master
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
        - key: fencepost.dev/not-ready
          operator: Exists
        - key: node.gardener.cloud/critical-components-not-ready
          operator: Exists
      affinity:
        # Root on a replica's node can read the BMCs' passwords, and the control plane is trusted already.
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: fencepost
                  app.kubernetes.io/component: aggregator
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: fencepost
                    app.kubernetes.io/component: aggregator
      securityContext:
        # The image names the user. OpenShift gives one of its own, and refuses any other.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aggregator
          image: "fencepost.dev/fencepost:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/fencepost-aggregator]
          args:
            - --transport=grpc
            - --intake-port=9742
            - --status-port=9743
            - --health-port=9744
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: RUST_LOG, value: "info"}
          ports:
            - {name: intake, containerPort: 9742, protocol: TCP}
            # On loopback. It is listed so that the fencepost command can find its number.
            - {name: status, containerPort: 9743, protocol: TCP}
            - {name: health, containerPort: 9744, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: fencepost-leader-election
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: fencepost-aggregator, namespace: fencepost}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: [fencepost]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: fencepost-fencing
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 910
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: fencepost-aggregator, namespace: fencepost}}
      resourceRules:
        - apiGroups: [fencepost.dev, coordination.k8s.io, storage.k8s.io, rbac.authorization.k8s.io, metal3.io]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
        - apiGroups: [""]
          resources: [nodes, nodes/status, pods, pods/status, namespaces, persistentvolumes, secrets, serviceaccounts]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fencepost-aggregator-fields
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [nodes, nodes/status, pods/status], operations: [UPDATE]}
      - {apiGroups: [metal3.io], apiVersions: ["*"], resources: [baremetalhosts], operations: [UPDATE]}
      - {apiGroups: [kubevirt.io], apiVersions: ["*"], resources: [virtualmachineinstances], operations: [UPDATE]}
  matchConditions:
    - name: from-the-aggregator
      expression: request.userInfo.username == 'system:serviceaccount:fencepost:fencepost-aggregator'
  variables:
    - name: ownFields
      expression: >-
        {
        'Node': ['spec.taints', 'spec.unschedulable', 'status.conditions', 'status.volumesInUse',
        'metadata.labels.kubevirt.io/schedulable',
        'metadata.annotations.fencepost.dev/out-of-service', 'metadata.annotations.fencepost.dev/cordoned',
        'metadata.annotations.fencepost.dev/kubevirt-unschedulable'],
        'Pod': ['status.conditions', 'status.phase'],
        'BareMetalHost': ['metadata.annotations.reboot.metal3.io/fencepost'],
        'VirtualMachineInstance': ['status.phase', 'status.reason']
        }[request.kind.kind]
    - name: changedFields
      expression: >-
        [[oldObject.?metadata.orValue({}), object.?metadata.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, 'metadata.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, 'metadata.' + key))[0]
        + [[oldObject.?metadata.?labels.orValue({}), object.?metadata.?labels.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, 'metadata.labels.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, 'metadata.labels.' + key))[0]
        + [[oldObject.?metadata.?annotations.orValue({}), object.?metadata.?annotations.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, 'metadata.annotations.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, 'metadata.annotations.' + key))[0]
        + [[oldObject.?spec.orValue({}), object.?spec.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, 'spec.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, 'spec.' + key))[0]
        + [[oldObject.?status.orValue({}), object.?status.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, 'status.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, 'status.' + key))[0]
    # The API server keeps the last three itself.
    - name: foreignFields
      expression: >-
        variables.changedFields.filter(field, !(field in variables.ownFields) && !(field in
        ['metadata.labels', 'metadata.annotations', 'metadata.managedFields', 'metadata.generation', 'metadata.resourceVersion']))
    - name: newTaints
      expression: object.?spec.?taints.orValue([]).filter(taint, request.kind.kind == 'Node')
    - name: newAnnotations
      expression: object.metadata.?annotations.orValue({})
    - name: newOtherConditions
      expression: >-
        object.?status.?conditions.orValue([])
        .filter(condition, !(condition.type in (request.kind.kind == 'Pod' ? ['Ready', 'DisruptionTarget'] : ['PeerUnreachable'])))
    - name: oldTaints
      expression: oldObject.?spec.?taints.orValue([]).filter(taint, request.kind.kind == 'Node')
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: oldOtherConditions
      expression: >-
        oldObject.?status.?conditions.orValue([])
        .filter(condition, !(condition.type in (request.kind.kind == 'Pod' ? ['Ready', 'DisruptionTarget'] : ['PeerUnreachable'])))
  validations:
    - expression: size(variables.foreignFields) == 0
      messageExpression: "'the aggregator may not change ' + variables.foreignFields[0]"
      reason: Forbidden
    - expression: >-
        !('status.conditions' in variables.changedFields)
        || size(variables.newOtherConditions) == size(variables.oldOtherConditions)
        && variables.oldOtherConditions.all(condition, condition in variables.newOtherConditions)
      message: the aggregator may not change a condition other than a Node's PeerUnreachable and a pod's Ready and DisruptionTarget
      reason: Forbidden
    - expression: >-
        variables.newTaints.all(taint, taint in variables.oldTaints
        || taint.key == 'fencepost.dev/unreachable' && taint.effect == 'NoSchedule'
        || taint.key == 'node.kubernetes.io/out-of-service' && 'fencepost.dev/out-of-service' in variables.newAnnotations)
      message: the aggregator may not add a taint other than those of fencing
      reason: Forbidden
    # A NodePolicy can name any taint outside these prefixes as its readiness gate.
    - expression: >-
        variables.oldTaints.all(taint, taint in variables.newTaints
        || taint.key in ['fencepost.dev/unreachable', 'fencepost.dev/not-ready']
        || taint.key == 'node.kubernetes.io/out-of-service' && 'fencepost.dev/out-of-service' in variables.oldAnnotations
        || !['fencepost.dev/', 'node.kubernetes.io/', 'node-role.kubernetes.io/', 'node.cloudprovider.kubernetes.io/']
        .exists(prefix, taint.key.startsWith(prefix)))
      message: the aggregator may not remove a taint that is neither its own nor a readiness gate
      reason: Forbidden
    - expression: >-
        !('status.volumesInUse' in variables.changedFields)
        || variables.oldTaints.exists(taint, taint.key == 'fencepost.dev/unreachable')
        && object.status.?volumesInUse.orValue([]).all(volume, volume in oldObject.status.?volumesInUse.orValue([]))
      message: the aggregator may only remove volumes in use, and only from a Node that it has contained
      reason: Forbidden
    - expression: >-
        !('spec.unschedulable' in variables.changedFields) || 'fencepost.dev/cordoned' in
        (object.spec.?unschedulable.orValue(false) ? variables.newAnnotations : variables.oldAnnotations)
      message: the aggregator may not change a cordon that is not its own
      reason: Forbidden
    - expression: >-
        ('fencepost.dev/cordoned' in variables.oldAnnotations || !('fencepost.dev/cordoned' in variables.newAnnotations)
        || !oldObject.?spec.?unschedulable.orValue(false))
        && ('fencepost.dev/out-of-service' in variables.oldAnnotations || !('fencepost.dev/out-of-service' in variables.newAnnotations)
        || !variables.oldTaints.exists(taint, taint.key == 'node.kubernetes.io/out-of-service'))
      message: the aggregator may not mark someone else's cordon or taint as its own
      reason: Forbidden
    - expression: >-
        !('status.phase' in variables.changedFields) || object.status.?phase == optional.of('Failed')
      message: the aggregator may not set a phase other than Failed
      reason: Forbidden
    - expression: >-
        !('status.phase' in variables.changedFields) || request.kind.kind != 'Pod' || has(oldObject.metadata.deletionTimestamp)
      message: the aggregator may not fail a pod that is not being deleted
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fencepost-authors
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fencepost-node-deletion
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fencepost-on-call
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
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
        [[oldObject.?metadata.orValue({}), object.?metadata.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, 'metadata.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, 'metadata.' + key))[0]
        + [[oldObject.?metadata.?labels.orValue({}), object.?metadata.?labels.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, 'metadata.labels.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, 'metadata.labels.' + key))[0]
        + [[oldObject.?metadata.?annotations.orValue({}), object.?metadata.?annotations.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, 'metadata.annotations.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, 'metadata.annotations.' + key))[0]
        + [[oldObject.?spec.orValue({}), object.?spec.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1])).map(key, 'spec.' + key)
        + both[1].filter(key, !(key in both[0]) || both[0][key] != both[1][key]).map(key, 'spec.' + key))[0]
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fencepost-node-leases
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: aggregator
      expression: request.userInfo.username == 'system:serviceaccount:fencepost:fencepost-aggregator'
  validations:
    - expression: >-
        request.namespace in ['fencepost', 'medik8s-leases']
      message: the aggregator writes Leases only in fencepost and medik8s-leases, and empties those of releaseLeases
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fencepost-device-secrets
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fencepost-status
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fencepost-aggregator-fields
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  policyName: fencepost-aggregator-fields
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fencepost-authors
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  policyName: fencepost-authors
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fencepost-node-deletion
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  policyName: fencepost-node-deletion
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fencepost-on-call
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  policyName: fencepost-on-call
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fencepost-node-leases
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  policyName: fencepost-node-leases
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fencepost-device-secrets
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  policyName: fencepost-device-secrets
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fencepost-status
  labels:
    app.kubernetes.io/name: fencepost
    app.kubernetes.io/component: aggregator
spec:
  policyName: fencepost-status
  validationActions: [Deny]
