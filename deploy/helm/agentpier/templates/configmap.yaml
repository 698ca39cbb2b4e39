apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "agentpier.metadata" . | nindent 2 }}
data:
  {{- merge (dict "agentpier.yaml" (toYaml .Values.config)) .Values.files | toYaml | nindent 2 }}
