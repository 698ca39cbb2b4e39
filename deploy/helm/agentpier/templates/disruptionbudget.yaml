apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "agentpier.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "agentpier.selector" . | nindent 6 }}
