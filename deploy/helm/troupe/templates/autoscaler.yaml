apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-autoscaler
  labels: {{- include "troupe.labels" . | nindent 4 }}
data:
  autoscaler.toml: |
    version = 1
    provider = "kubernetes"
    idle_timeout = {{ int .Values.idleTimeout }}
    start_timeout = {{ int .Values.startTimeout }}
    {{- range $name, $type := .Values.workers }}

    [node_types.{{ $name }}]
    min = {{ int $type.min }}
    max = {{ int $type.max }}
    cpus = {{ $type.cpus }}
    gpus = {{ int $type.gpus }}
    memory = "{{ $type.memory }}B"
    pod = "{{ $name }}.json"
    start_options = {{ concat (list "--bind" "$(POD_IP)" "--drain-for" (toString (int $.Values.drainSeconds))) ($type.options | default list) | toJson }}
    {{- range $label, $value := $type.labels }}
    labels.{{ toJson $label }} = {{ toJson $value }}
    {{- end }}
    {{- end }}
  {{- range $name, $type := .Values.workers }}
  {{- $pod := include "troupe.worker" (dict "root" $ "type" $type) | fromYaml }}
  {{ $name }}.json: {{ mergeOverwrite $pod (dict "spec" ($type.podSpec | default dict)) | toJson | quote }}
  {{- end }}
