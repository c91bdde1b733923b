apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "etcd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app: {{ .Release.Name }}}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-client
  labels: {{- include "etcd.labels" . | nindent 4 }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports:
    - {name: client, port: 2379}
---
# A pod is ready only while its member votes, and members follow replicas. So this counts voters.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "etcd.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: {{ .Release.Name }}}
