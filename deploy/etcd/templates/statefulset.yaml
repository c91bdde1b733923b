{{- $v := .Values }}
{{- $name := .Release.Name }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,51}$" $name) }}
{{- fail "The release's name is that of a StatefulSet and a Service. Begin it with a letter, and use no dot and at most 52 characters." }}
{{- end }}
{{- if not (regexMatch "^(0|([0-9]+([.][0-9]+)?[smhdw])+)$" (toString $v.backup.every)) }}
{{- fail "backup.every needs a number and a unit, such as 30m, 12h or 7d; or 0 for only on demand." }}
{{- end }}
{{- $remote := $v.backup.remote }}
{{- if and $remote.url (eq (empty $remote.recipients) (not $remote.unencrypted)) }}
{{- fail "backup.remote needs either recipients, which are public keys of age, or unencrypted: true." }}
{{- else if and $remote.url (eq (toString $v.backup.every) "0") }}
{{- fail "backup.remote needs scheduled backups. Give backup.every a time." }}
{{- end }}
{{- $replicas := $v.replicas }}
{{- if kindIs "invalid" $replicas }}
{{- $replicas = dig "spec" "replicas" 3 (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "etcd.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $replicas }}
  # No member is ready without a quorum, so none may wait for another.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: {{ $name }}}
  template:
    metadata:
      labels: {{- include "etcd.labels" . | nindent 8 }}
      annotations: {{- toYaml (merge (dict "kubectl.kubernetes.io/default-container" "etcd") $v.podAnnotations) | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      # A member that is scaled away runs on until it has been removed. Any other stops at once.
      terminationGracePeriodSeconds: 120
      {{- include "etcd.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: {{ $name }}}
      initContainers:
        - name: mountgate
          {{- include "etcd.mountgateImage" . | nindent 10 }}
          args: [copy-to, /mountgate]
          {{- include "etcd.container" . | nindent 10 }}
          volumeMounts:
            - {name: mountgate, mountPath: /mountgate}
      containers:
        - name: etcd
          image: {{ quote $v.etcd.image }}
          command:
            - /mountgate/mountgate
            - run
            - --statefulset=$(NAMESPACE)/{{ $name }}
            - --claim=data-$(POD)
            - --on-loss={{ $v.run.onLoss }}
            - --backup-dir=/var/backups/etcd
            - --backup-every={{ $v.backup.every }}
            - --backup-keep={{ $v.backup.keep }}
            {{- with $remote.url }}
            - {{ print "--remote-url=" . | quote }}
            - {{ print "--remote-keep-for=" $remote.keepFor | quote }}
            {{- end }}
            {{- with $remote.endpoint }}
            - {{ print "--remote-endpoint=" . | quote }}
            {{- end }}
            {{- with $remote.region }}
            - {{ print "--remote-region=" . | quote }}
            {{- end }}
            {{- range $remote.recipients }}
            - {{ print "--remote-recipient=" . | quote }}
            {{- end }}
            {{- if $remote.unencrypted }}
            - --remote-unencrypted
            {{- end }}
            - --metrics-address=:9811
            {{- range $v.run.args }}
            - {{ quote . }}
            {{- end }}
            - --
            - etcd
          # There is no --initial-cluster: the first pod bootstraps the cluster, and mountgate run has the others join it.
          args:
            - --name=$(POD)
            - --data-dir=/var/lib/etcd
            - --listen-client-urls=https://0.0.0.0:2379{{ if $v.tls.allowPlainClients }},http://0.0.0.0:2379{{ end }}
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://$(POD).{{ $name }}.$(NAMESPACE).svc:2379
            - --initial-advertise-peer-urls=https://$(POD).{{ $name }}.$(NAMESPACE).svc:2380
            - --client-cert-auth
            - --trusted-ca-file=/etc/etcd/server/ca.crt
            - --cert-file=/etc/etcd/server/tls.crt
            - --key-file=/etc/etcd/server/tls.key
            - --peer-client-cert-auth
            - --peer-cert-allowed-cn={{ $name }}.$(NAMESPACE)
            - --peer-trusted-ca-file=/etc/etcd/server/ca.crt
            - --peer-cert-file=/etc/etcd/server/tls.crt
            - --peer-key-file=/etc/etcd/server/tls.key
            - --peer-client-cert-file=/etc/etcd/peer/tls.crt
            - --peer-client-key-file=/etc/etcd/peer/tls.key
            {{- range $v.etcd.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          {{- with $remote.credentialsSecret }}
            - {name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: AWS_ACCESS_KEY_ID, optional: true}}}
            - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: AWS_SECRET_ACCESS_KEY, optional: true}}}
          {{- end }}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
            - {name: gate, containerPort: 9811}
          # Ready means that the member votes and serves. Neither a hold nor a lost quorum restarts the container.
          readinessProbe:
            httpGet: {path: /readyz, port: gate}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: gate}
            timeoutSeconds: 15
            failureThreshold: 8
          {{- include "etcd.container" . | nindent 10 }}
          resources: {{- toYaml $v.etcd.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: backups, mountPath: /var/backups/etcd}
            - {name: server-tls, mountPath: /etc/etcd/server, readOnly: true}
            - {name: peer-tls, mountPath: /etc/etcd/peer, readOnly: true}
            - {name: mountgate, mountPath: /mountgate, readOnly: true}
            - {name: socket, mountPath: /run/mountgate}
      volumes:
        - {name: server-tls, secret: {secretName: {{ $name }}-server-tls, defaultMode: 288}} # 0440
        - {name: peer-tls, secret: {secretName: {{ $name }}-peer-tls, defaultMode: 288}}
        - {name: mountgate, emptyDir: {}}
        - {name: socket, emptyDir: {medium: Memory}}
        {{- with $v.backup.existingClaim }}
        - {name: backups, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: {{ $v.storage.storageClass }}
        accessModes: [ReadWriteOncePod]
        resources:
          requests: {storage: {{ $v.storage.size }}}
    {{- if not $v.backup.existingClaim }}
    - metadata:
        name: backups
      spec:
        storageClassName: {{ $v.backup.storageClass }}
        accessModes: [ReadWriteOncePod]
        resources:
          requests: {storage: {{ $v.backup.size }}}
    {{- end }}
