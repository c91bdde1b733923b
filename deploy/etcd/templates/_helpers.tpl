{{- define "etcd.labels" -}}
app: {{ .Release.Name }}
app.kubernetes.io/name: etcd
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* What etcd's pods and the Job's have in common. With the next, it passes the restricted Pod Security level. */}}
{{- define "etcd.pod" -}}
# The Service's variables would read as etcd's own flags.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 2379
  runAsGroup: 2379
  fsGroup: 2379
  seccompProfile: {type: RuntimeDefault}
{{- range $key := list "affinity" "tolerations" "imagePullSecrets" "priorityClassName" }}
{{- with get $.Values $key }}
{{ toYaml (dict $key .) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "etcd.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "etcd.mountgateImage" -}}
image: {{ include "etcd.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "etcd.certsJob" -}}
metadata:
  name: {{ .Release.Name }}-certs
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* Helm reads a number in a file as a float, which would print as 2.026123e+07. */}}
{{- define "etcd.image" -}}
{{- $tag := .Values.image.tag }}
{{- if and (kindIs "float64" $tag) (lt $tag 10.0) }}
{{- fail "image.tag reads as a number, so 1.0 cannot be told from 1. Put it in quotes." }}
{{- end }}
{{- printf "%s:%v" .Values.image.repository (kindIs "float64" $tag | ternary (int64 $tag) $tag) | quote }}
{{- end }}
