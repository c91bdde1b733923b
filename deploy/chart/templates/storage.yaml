{{- if eq .Values.mode "all" }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName }}
  labels: {{- include "mountgate.labels" . | nindent 4 }}
spec:
  # The attachment carries the device path.
  attachRequired: true
  # Each repeated publish verifies the volume, and restores a lost mount.
  requiresRepublish: true
  storageCapacity: true
  seLinuxMount: true
  # The driver applies fsGroup itself, and never under a running pod.
  fsGroupPolicy: None
  volumeLifecycleModes: [Persistent]
{{- range $name, $class := .Values.storageClasses }}
{{- if $class }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ $name }}
  labels: {{- include "mountgate.labels" $ | nindent 4 }}
provisioner: {{ $.Values.driverName }}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
reclaimPolicy: {{ default "Retain" $class.reclaimPolicy }}
{{- with $class.parameters }}
parameters: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $class.mountOptions }}
mountOptions: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
