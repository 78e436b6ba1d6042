apiVersion: v2
name: fencepost
description: Finds a dead node in seconds, proves that it has stopped, and only then frees its workloads
type: application
version: 0.2.0
appVersion: 0.2.0
# For tokens that name their node, and for ValidatingAdmissionPolicy.
kubeVersion: ">=1.30.0-0"
keywords: [fencing, high-availability, redfish, watchdog]
