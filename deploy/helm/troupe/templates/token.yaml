{{- if not .Values.existingSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "troupe.secret" .) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "troupe.secret" . }}
  labels: {{- include "troupe.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 64 | b64enc) $earlier | quote }}
{{- end }}
