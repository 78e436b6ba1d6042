transport: grpc
watchdog: {device: /dev/watchdog}
image: {repository: registry.example.com/fencepost}
agent: {maxUnavailable: 2}
aggregator:
  replicas: 3
  image: {tag: 0.1.0-fence-agents}
networkPolicy: {enabled: true}
