{{- if and .Values.existingSecret .Values.secrets }}
{{- fail "Set existingSecret or secrets, not both." }}
{{- end }}
{{- if not .Values.existingSecret }}
{{- $needed := list "AP_API_KEY" "AP_VALKEY_URL" }}
{{- if .Values.serviceMonitor.enabled }}
{{- $needed = append $needed .Values.serviceMonitor.secretKey }}
{{- end }}
{{- range $needed }}
{{- $_ := required (printf "Set secrets.%s, or name a Secret that holds it in existingSecret." .) (get $.Values.secrets .) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "agentpier.metadata" . | nindent 2 }}
data:
  {{- range $name, $value := .Values.secrets }}
  {{ $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
