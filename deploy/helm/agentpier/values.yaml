# A replica uses one core. Add replicas, not cores.
replicas: 2

image:
  repository: agentpier # Build the Dockerfile, and push it to your own registry.
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret of your own, whose entries become variables. It needs AP_API_KEY and AP_VALKEY_URL,
# beside your providers' keys.
existingSecret: ""
# Or the same entries, for the chart to make a Secret of. Helm stores them with the release.
secrets: {}

# Variables that are not secret.
env:
  AP_LOG_FORMAT: json

# agentpier.yaml, where ${NAME} reads a variable. A change is picked up without a restart.
# Write it here, or pass --set-file config=agentpier.yaml.
config:
# Files beside it, such as Python tools and prompts, by a name without a folder.
files: {}

shutdown:
  # Until the Service has stopped sending requests to the pod, it serves as usual.
  delaySeconds: 5
  # Then running answers get this long to finish.
  drainSeconds: 60

service:
  type: ClusterIP
  port: 8000

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
  # The Secret's entry to scrape with. Prefer one that holds a key with `can_scrape: true`.
  secretKey: AP_API_KEY

resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
