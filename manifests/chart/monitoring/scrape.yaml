# For a Prometheus that runs in the cluster without the operator. It must be allowed to list and watch pods in
# the namespace `fencepost`.
scrape_configs:
  - job_name: fencepost-aggregator
    # The `namespace` of a MachineHealthCheck's series is the check's own.
    honor_labels: true
    kubernetes_sd_configs: &pods
      - role: pod
        namespaces: {names: [fencepost]}
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_container_port_name]
        regex: aggregator;health
        action: keep
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
  - job_name: fencepost-agent
    kubernetes_sd_configs: *pods
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_container_port_name]
        regex: agent;peer
        action: keep
