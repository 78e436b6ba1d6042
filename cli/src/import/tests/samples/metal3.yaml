apiVersion: v1
kind: List
items:
  - apiVersion: machine.openshift.io/v1beta1
    kind: MachineHealthCheck
    metadata: {name: compute, namespace: default}
    spec:
      selector:
        matchLabels: {machine.openshift.io/cluster-api-machine-role: compute}
      unhealthyConditions:
        - {type: Ready, status: Unknown, timeout: 8m}
      maxUnhealthy: 3
  - apiVersion: metal3.io/v1alpha1
    kind: BareMetalHost
    metadata: {name: blade-1, namespace: default}
    spec:
      bmc:
        address: redfish-virtualmedia://root:hunter2@bmc1.example.com/redfish/v1/Systems/1
        credentialsName: blade-1-bmc
        disableCertificateVerification: true
  - apiVersion: v1
    kind: Node
    metadata: {name: c1}
    spec: {providerID: "baremetalhost:///default/blade-1/5f0c"}
  - apiVersion: v1
    kind: Secret
    metadata: {name: blade-1-bmc, namespace: default}
    stringData: {username: root, password: hunter2}
