{{- define "mountgate.labels" -}}
app.kubernetes.io/name: mountgate
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* Not empty for a cloud whose plugin removes its DRIVER/agent-not-ready taint. */}}
{{- define "mountgate.untaints" -}}
{{- if has .Values.driverName (list "ebs.csi.aws.com" "disk.csi.azure.com") }}yes{{ end }}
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

{{/* Helm reads a number in a file as a float, which would print as 2.026123e+07. */}}
{{- define "mountgate.image" -}}
{{- $tag := .Values.image.tag }}
{{- printf "%s:%v" .Values.image.repository (kindIs "float64" $tag | ternary (int64 $tag) $tag) | quote }}
{{- end }}
