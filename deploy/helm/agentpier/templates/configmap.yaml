apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "agentpier.metadata" . | nindent 2 }}
data:
  {{- $config := kindIs "string" .Values.config | ternary .Values.config (.Values.config | default dict | toYaml) }}
  {{- merge (dict "agentpier.yaml" $config) .Values.files | toYaml | nindent 2 }}
