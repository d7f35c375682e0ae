image: {repository: localhost/cachecar-operator, tag: dev}
sidecar:
  image: {repository: localhost/cachecar-sidecar, tag: dev}
injector:
  # So short that every test runs across rotations.
  certificateLifetime: 60s
  timeoutSeconds: 30
