apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-head
  labels: {{- include "troupe.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-head
  selector:
    matchLabels:
      {{- include "troupe.labels" . | nindent 6 }}
      app.kubernetes.io/component: head
  template:
    metadata:
      labels:
        {{- include "troupe.labels" . | nindent 8 }}
        app.kubernetes.io/component: head
      annotations:
        # The head reads its config when it starts, so a change has to replace its pod.
        checksum/autoscaler: {{ include (print .Template.BasePath "/autoscaler.yaml") . | sha256sum }}
    spec:
      {{- include "troupe.pod" . | nindent 6 }}
      {{- with .Values.head.podSpec }}{{ toYaml . | nindent 6 }}{{ end }}
      serviceAccountName: {{ .Release.Name }}-head
      terminationGracePeriodSeconds: 60
      containers:
        - {{- include "troupe.container" . | nindent 10 }}
            - name: TROUPE_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: TROUPE_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          args:
            - start
            - --head
            - --block
            - --bind=0.0.0.0
            - --advertise=$(POD_IP)
            - --cpus={{ .Values.head.cpus }}
            - --gpus=none
            - --autoscale=/run/troupe/autoscaler.toml
            {{- with .Values.head.options }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: cluster, containerPort: 7420}
            - {name: http, containerPort: 8265}
          resources: {{- toYaml .Values.head.resources | nindent 12 }}
          {{- $scheme := contains "--http-cert" (join " " .Values.head.options) | ternary "HTTPS" "HTTP" }}
          readinessProbe:
            httpGet: {path: /healthz, port: 8265, scheme: {{ $scheme }}}
            periodSeconds: 5
          # Work outlasts a silent head for 300 s, and a restart of this container would end it sooner.
          livenessProbe:
            httpGet: {path: /healthz, port: 8265, scheme: {{ $scheme }}}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 11
          volumeMounts:
            - {name: state, mountPath: /var/lib/troupe}
            - {name: autoscaler, mountPath: /run/troupe}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: autoscaler, configMap: {name: {{ .Release.Name }}-autoscaler}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.head.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.head.storage }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-head
  labels: {{- include "troupe.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "troupe.labels" . | nindent 4 }}
    app.kubernetes.io/component: head
  ports:
    - {name: cluster, port: 7420}
    - {name: http, port: 8265}
