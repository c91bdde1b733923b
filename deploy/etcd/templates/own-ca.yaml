{{- if not .Values.tls.issuerRef.name }}
{{- $name := .Release.Name }}
apiVersion: v1
kind: ServiceAccount
{{ include "etcd.certsJob" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "etcd.certsJob" . }}
rules:
  # RBAC cannot limit a create by name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-ca, {{ $name }}-server-tls, {{ $name }}-peer-tls, {{ $name }}-client-tls]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "etcd.certsJob" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-certs}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-certs}
---
# The keys are made in the cluster, and outlast the release, as its claims do.
apiVersion: batch/v1
kind: Job
{{ include "etcd.certsJob" . }}
    helm.sh/hook-weight: "1"
spec:
  ttlSecondsAfterFinished: 60
  backoffLimit: 3
  template:
    spec:
      serviceAccountName: {{ $name }}-certs
      restartPolicy: Never
      {{- include "etcd.pod" . | nindent 6 }}
      containers:
        - name: issue-certs
          {{- include "etcd.mountgateImage" . | nindent 10 }}
          args: [issue-certs, {{ $name }}, --namespace=$(NAMESPACE), --cluster-domain={{ .Values.tls.clusterDomain }}]
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          {{- include "etcd.container" . | nindent 10 }}
{{- end }}
