# One check, in each version that Cluster API serves.
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineHealthCheck
metadata:
  name: older
  namespace: fleet
spec:
  clusterName: east
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: east
      cluster.x-k8s.io/control-plane: ""
  nodeStartupTimeout: 10m0s
  unhealthyConditions:
    - type: Ready
      status: Unknown
      timeout: 240s
  unhealthyMachineConditions:
    - type: InfrastructureReady
      status: "False"
      timeout: 30m
  maxUnhealthy: 40%
  unhealthyRange: "[2-4]"
  remediationTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: Metal3RemediationTemplate
    name: reboot
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: newer
  namespace: fleet
spec:
  clusterName: east
  selector:
    matchLabels:
      topology.cluster.x-k8s.io/owned: ""
      cluster.x-k8s.io/control-plane: ""
  checks:
    nodeStartupTimeoutSeconds: 600
    unhealthyNodeConditions:
      - type: Ready
        status: Unknown
        timeoutSeconds: 240
    unhealthyMachineConditions:
      - type: InfrastructureReady
        status: "False"
        timeoutSeconds: 1800
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 40%
      unhealthyInRange: "[2-4]"
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: Metal3RemediationTemplate
      name: reboot
