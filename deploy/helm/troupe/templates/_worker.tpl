{{/* The pod of one type of worker. The autoscaler adds its name, and the options after `start`. */}}
{{- define "troupe.worker" -}}
{{- $gpus := int .type.gpus -}}
metadata:
  labels:
    {{- include "troupe.labels" .root | nindent 4 }}
    app.kubernetes.io/component: worker
spec:
  {{- include "troupe.pod" .root | nindent 2 }}
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: {{ add .root.Values.drainSeconds 15 }}
  {{- if $gpus }}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  {{- end }}
  containers:
    - {{- include "troupe.container" .root | nindent 6 }}
      args: [start, --port, "7420"]
      resources:
        requests: {cpu: {{ .type.cpus | quote }}, memory: {{ .type.memory }}}
        limits:
          memory: {{ .type.memory }}
          {{- if $gpus }}
          nvidia.com/gpu: {{ $gpus }}
          {{- end }}
      readinessProbe:
        tcpSocket: {port: 7420}
      volumeMounts:
        - {name: home, mountPath: /var/lib/troupe}
        - {name: tmp, mountPath: /tmp}
        {{- with .root.Values.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    - {name: home, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
    {{- with .root.Values.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
