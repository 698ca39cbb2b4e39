{{- $shutdown := .Values.shutdown }}
{{- $instead := dict "AP_DRAIN_SECONDS" "shutdown.drainSeconds" "AP_PORT" "service.port" "AP_VALKEY_URL" "secrets or existingSecret" }}
{{- range $name, $_ := .Values.env }}
{{- with get $instead $name }}
{{- fail (printf "Use %s in place of env.%s." . $name) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "agentpier.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "agentpier.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "agentpier.selector" . | nindent 8 }}
      annotations:
        # Variables are read once, so new secrets need new pods.
        checksum/secrets: {{ toJson .Values.secrets | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # The last ten seconds are for saving history, sending traces and stopping tool servers.
      terminationGracePeriodSeconds: {{ add $shutdown.delaySeconds $shutdown.drainSeconds 10 }}
      automountServiceAccountToken: false
      # Service links would set OLLAMA_PORT and the like, for every Service in the namespace.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - secretRef: {name: {{ include "agentpier.secret" . }}}
          env:
            # Named by itself so that no pod starts without it, each keeping budgets of its own.
            - name: AP_VALKEY_URL
              valueFrom:
                secretKeyRef: {name: {{ include "agentpier.secret" . }}, key: AP_VALKEY_URL}
            - {name: AP_DRAIN_SECONDS, value: {{ $shutdown.drainSeconds | quote }}}
            {{- range $name, $value := .Values.env }}
            - {name: {{ $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ $shutdown.delaySeconds | quote }}]}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /app/config, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: {{ include "agentpier.name" . }}}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
