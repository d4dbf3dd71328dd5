# The head may start, list and remove pods in its own namespace. Workers have no rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-head
  labels: {{- include "troupe.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-head
  labels: {{- include "troupe.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-head
  labels: {{- include "troupe.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-head}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-head, namespace: {{ .Release.Namespace | quote }}}
