{{- if .Values.tls.issuerRef.name }}
{{- $member := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- range $kind := list "server" "peer" "client" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $.Release.Name }}-{{ $kind }}
  labels: {{- include "etcd.labels" $ | nindent 4 }}
spec:
  secretName: {{ $.Release.Name }}-{{ $kind }}-tls
  issuerRef: {{- toYaml $.Values.tls.issuerRef | nindent 4 }}
  privateKey: {algorithm: ECDSA}
  commonName: {{ eq $kind "client" | ternary "root" $member }}
  {{- if eq $kind "server" }}
  usages: [digital signature, server auth, client auth]
  ipAddresses: [127.0.0.1, "::1"]
  dnsNames:
    - localhost
    {{- range $service := list (print "*." $.Release.Name) $.Release.Name (print $.Release.Name "-client") }}
    {{- $inNamespace := print $service "." $.Release.Namespace }}
    {{- range list $service $inNamespace (print $inNamespace ".svc") (print $inNamespace ".svc." $.Values.tls.clusterDomain) }}
    - {{ quote . }}
    {{- end }}
    {{- end }}
  {{- else }}
  # With a DNS name in a peer's, etcd would look the caller's address up, which lags behind a new pod.
  usages: [digital signature, client auth]
  {{- end }}
{{- end }}
{{- end }}
