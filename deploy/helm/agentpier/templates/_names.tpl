{{- define "agentpier.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "agentpier.secret" -}}
{{- .Values.existingSecret | default (include "agentpier.name" .) -}}
{{- end }}

{{- define "agentpier.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "agentpier.metadata" -}}
name: {{ include "agentpier.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "agentpier.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
