{{- $v := .Values -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "mountgate.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "mountgate.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mountgate.labels" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: mountgate
    spec:
      serviceAccountName: {{ .Release.Name }}
      priorityClassName: system-node-critical
      # etcd may come before the pod network.
      hostNetwork: true
      {{- $selector := default dict $v.nodeSelector }}
      {{- $role := "node-role.kubernetes.io/control-plane" }}
      {{- if and (hasKey $selector $role) (not (get $selector $role)) }}
      {{- $selector = omit $selector $role }}
      # kubeadm gives that label no value; k3s, RKE2 and k0s give it "true"; MicroK8s has its own.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: {{ $role }}, operator: Exists}]
              - matchExpressions: [{key: node.kubernetes.io/microk8s-controlplane, operator: Exists}]
      {{- end }}
      {{- with $selector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations: {{- toYaml $v.tolerations | nindent 8 }}
      {{- with $v.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: mountgate
          image: {{ include "mountgate.image" . }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args:
            - csi
            - --endpoint=unix:///csi/csi.sock
            - --node-name=$(NODE_NAME)
            - --namespace={{ .Release.Namespace }}
            {{- range $key, $value := $v.topology }}
            - {{ printf "--topology=%s=%s" $key $value | quote }}
            {{- end }}
            {{- range $v.disks }}
            - {{ print "--disk=" . | quote }}
            {{- end }}
            - --driver-name={{ $v.driverName }}
            - --mode={{ $v.mode }}
            - --default-format={{ $v.defaultFormat }}
            - --default-on-loss={{ $v.defaultOnLoss | default "hold" }}
            - {{ print "--state-dir=" $v.stateDir | quote }}
            - {{ print "--kubelet-dir=" $v.kubeletDir | quote }}
            {{- with $v.poolReserve }}
            - --pool-reserve={{ . }}
            {{- end }}
            - --metrics-address=:{{ $v.metricsPort }}
            - --v={{ $v.logLevel }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: {{ $v.metricsPort }}}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources: {{- toYaml $v.resources | nindent 12 }}
          # The paths are the host's own, so that its commands and ours agree.
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: kubelet, mountPath: {{ quote $v.kubeletDir }}, mountPropagation: Bidirectional}
            - {name: state, mountPath: {{ quote $v.stateDir }}}
            - {name: dev, mountPath: /dev}
        - name: registrar
          image: {{ $v.sidecars.registrar }}
          args:
            - --csi-address=/csi/csi.sock
            - {{ printf "--kubelet-registration-path=%s/plugins/%s/csi.sock" $v.kubeletDir $v.driverName | quote }}
          {{- include "mountgate.sidecar" . | nindent 10 }}
            - {name: registration, mountPath: /registration}
        {{- if eq $v.mode "all" }}
        - name: provisioner
          image: {{ $v.sidecars.provisioner }}
          args:
            - --csi-address=/csi/csi.sock
            - --node-deployment
            - --strict-topology
            - --immediate-topology=false
            - --enable-capacity
            # Owned by the pod, a node's capacity goes away with the node.
            - --capacity-ownerref-level=0
            - --timeout=2m
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          {{- include "mountgate.sidecar" . | nindent 10 }}
        - name: resizer
          image: {{ $v.sidecars.resizer }}
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            # It would watch every pod of the cluster.
            - --handle-volume-inuse-error=false
          {{- include "mountgate.sidecar" . | nindent 10 }}
        {{- end }}
      volumes:
        - name: socket
          hostPath: {path: {{ printf "%s/plugins/%s" $v.kubeletDir $v.driverName | quote }}, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: {{ print $v.kubeletDir "/plugins_registry" | quote }}, type: Directory}
        - name: kubelet
          hostPath: {path: {{ quote $v.kubeletDir }}, type: Directory}
        - name: state
          hostPath: {path: {{ quote $v.stateDir }}, type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: /dev, type: Directory}
