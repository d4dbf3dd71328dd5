{{- define "troupe.labels" -}}
app.kubernetes.io/name: troupe
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "troupe.secret" -}}
{{ .Values.existingSecret | default (printf "%s-token" .Release.Name) }}
{{- end }}

{{/* The fields of a pod that the head and the workers share. */}}
{{- define "troupe.pod" -}}
enableServiceLinks: false
# The pod's first process then reaps whatever a job leaves behind.
shareProcessNamespace: true
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The same for its container. It ends in the list of variables, which the head goes on with. */}}
{{- define "troupe.container" -}}
name: troupe
image: {{ required "set `image` to one that is built from deploy/Containerfile" .Values.image | quote }}
command: [troupe]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
  - {name: TROUPE_HOME, value: /var/lib/troupe}
  - name: TROUPE_TOKEN
    valueFrom: {secretKeyRef: {name: {{ include "troupe.secret" . | quote }}, key: token}}
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- end }}
