# How agents report: grpc, or configmap for networks where nodes cannot reach the aggregator's pods.
transport: grpc

watchdog:
  # The nodes' watchdog, such as /dev/watchdog. It makes the agent privileged, and arms nothing until a
  # policy lists the method Watchdog. The configmap transport ignores it.
  device: ""

# Serve OpenShift's MachineHealthChecks: "Off", Observe or Enforce. No other controller may serve them in Enforce.
machineHealthChecks: "Off"

namespace:
  # The namespace is always `fencepost`. Turn this off if something else creates it, and label it
  # pod-security.kubernetes.io/enforce=privileged.
  create: true

image:
  repository: fencepost.dev/fencepost
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A level, or a filter as in RUST_LOG.
logLevel: info
# text, or json for one object to a line.
logFormat: text

# These two need the Prometheus operator's CRDs. Add the labels by which your Prometheus selects such objects.
podMonitor:
  enabled: false
  # Whether to scrape the agents as well as the aggregator.
  agents: true
  # Default: Prometheus' own.
  interval: ""
  labels: {}
prometheusRule:
  enabled: false
  # The names of the alerts to leave out.
  disabled: []
  # Where your people can read this page of the manual.
  runbookURL: docs/runbooks.md
  labels: {}
# A ConfigMap with the label grafana_dashboard=1, for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {}

ports:
  # On each node's own addresses, for its peers.
  agent: 9741
  # On the aggregator's pods: for agents, for the fencepost command (loopback only), and for the kubelet and Prometheus.
  intake: 9742
  status: 9743
  health: 9744

agent:
  image:
    # Default: image.tag.
    tag: ""
  priorityClassName: system-node-critical
  # How many agents an upgrade replaces at a time.
  maxUnavailable: 10%
  # No CPU limit: a throttled agent probes late, and then abstains.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity: {}
  podAnnotations: {}

aggregator:
  image:
    # Default: image.tag. The tag that ends in -fence-agents carries the ClusterLabs fence agents.
    tag: ""
  replicas: 2
  priorityClassName: system-cluster-critical
  # BMC names resolve through the node's resolver, since the cluster's DNS may be on the dead node.
  dnsPolicy: Default
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  nodeSelector:
    kubernetes.io/os: linux
  # Never tolerate the taints of fencing: a replica must leave a node that is fenced.
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    # The readiness gates. If every node had one, nothing could start that lifts them.
    - {key: fencepost.dev/not-ready, operator: Exists}
    - {key: node.gardener.cloud/critical-components-not-ready, operator: Exists}
  # Node and pod affinity. The chart adds the anti-affinity that keeps the replicas apart.
  affinity: {}
  podAnnotations: {}
