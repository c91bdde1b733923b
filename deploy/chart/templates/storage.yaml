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
  # A hold is an event on the pod.
  podInfoOnMount: true
  storageCapacity: true
  seLinuxMount: true
  # The driver applies fsGroup itself, and never under a running pod.
  fsGroupPolicy: None
  volumeLifecycleModes: [Persistent]
{{- range $name, $class := .Values.storageClasses }}
{{- if $class }}
{{- $parameters := default dict $class.parameters }}
{{- $policy := default "Retain" $class.reclaimPolicy }}
{{- /* Kubernetes would reject the change, after Helm has made the others. */}}
{{- with lookup "storage.k8s.io/v1" "StorageClass" "" $name }}
{{- if or (ne (toJson (default dict .parameters)) (toJson $parameters)) (ne .reclaimPolicy $policy) (ne .provisioner $.Values.driverName) }}
{{- fail (printf "The parameters, reclaim policy and driver of StorageClass %s cannot be edited, so nothing was changed. Its volumes do not need it: delete it, and run this again: kubectl delete storageclass %s" $name $name) }}
{{- end }}
{{- end }}
{{- $growable := true }}
{{- range $key, $value := $parameters }}
{{- if and (eq (lower $key) "pool") (eq (lower (trim $value)) "disks") }}{{ $growable = false }}{{ end }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ $name }}
  labels: {{- include "mountgate.labels" $ | nindent 4 }}
provisioner: {{ $.Values.driverName }}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: {{ $growable }}
reclaimPolicy: {{ $policy }}
{{- with $parameters }}
parameters: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $class.mountOptions }}
mountOptions: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
