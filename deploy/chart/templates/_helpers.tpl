{{- define "mountgate.labels" -}}
app.kubernetes.io/name: mountgate
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* The sidecars are root only because the socket is root's. */}}
{{- define "mountgate.sidecar" -}}
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  # The socket is a privileged container's, which SELinux keeps ordinary ones from.
  seLinuxOptions: {type: spc_t}
resources: {{- toYaml .Values.sidecars.resources | nindent 2 }}
volumeMounts:
  - {name: socket, mountPath: /csi}
{{- end }}
