# A check, and the fence agent template that it names.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: storage
spec:
  selector:
    matchLabels:
      pool: storage
      rack: "007"
  minHealthy: 70%
  stormCooldownDuration: 2m
  unhealthyConditions:
    - {type: Ready, status: "False", duration: 4m}
    - {type: Ready, status: Unknown, duration: 150s}
  remediationTemplate:
    apiVersion: fence-agents-remediation.medik8s.io/v1alpha1
    kind: FenceAgentsRemediationTemplate
    namespace: default
    name: ipmi
---
apiVersion: fence-agents-remediation.medik8s.io/v1alpha1
kind: FenceAgentsRemediationTemplate
metadata:
  name: ipmi
  namespace: default
spec:
  template:
    spec:
      agent: fence_ipmilan
      sharedSecretName: ipmi-shared
      nodeSecretNames:
        s2: ipmi-s2
      sharedparameters:
        --action: "off"
        --ip: "{{.NodeName}}.bmc.example.com"
        --lanplus: ""
        --hexadecimal-kg: hunter2
        --delay: "5"
      nodeparameters:
        --ipport:
          s1: "6231"
          s2: "6232"
