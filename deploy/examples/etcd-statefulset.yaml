# Generated from deploy/etcd by make manifests. Do not edit.
---
# Source: etcd/templates/services.yaml
# A pod is ready only while its member votes, and members follow replicas. So this counts voters.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
  labels:
    app: etcd
    app.kubernetes.io/name: etcd
    app.kubernetes.io/instance: etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: etcd}

---
# Source: etcd/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: etcd
  labels:
    app: etcd
    app.kubernetes.io/name: etcd
    app.kubernetes.io/instance: etcd
---
# Source: etcd/templates/rbac.yaml
# A member reads how many there are to be, and whether a restore is asked for. It can change nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: etcd
  labels:
    app: etcd
    app.kubernetes.io/name: etcd
    app.kubernetes.io/instance: etcd
rules:
  - {apiGroups: [apps], resources: [statefulsets], resourceNames: [etcd], verbs: [get, watch]}
---
# Source: etcd/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: etcd
  labels:
    app: etcd
    app.kubernetes.io/name: etcd
    app.kubernetes.io/instance: etcd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: etcd}
subjects:
  - {kind: ServiceAccount, name: etcd}

---
# Source: etcd/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: etcd
  labels:
    app: etcd
    app.kubernetes.io/name: etcd
    app.kubernetes.io/instance: etcd
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app: etcd}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
# Source: etcd/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: etcd-client
  labels:
    app: etcd
    app.kubernetes.io/name: etcd
    app.kubernetes.io/instance: etcd
spec:
  selector: {app: etcd}
  ports:
    - {name: client, port: 2379}
---
# Source: etcd/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
  labels:
    app: etcd
    app.kubernetes.io/name: etcd
    app.kubernetes.io/instance: etcd
spec:
  serviceName: etcd
  replicas: 3
  # No member is ready without a quorum, so none may wait for another.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels:
        app: etcd
        app.kubernetes.io/name: etcd
        app.kubernetes.io/instance: etcd
      annotations:
        kubectl.kubernetes.io/default-container: etcd
    spec:
      serviceAccountName: etcd
      # A member that is scaled away runs on until it has been removed. Any other stops at once.
      terminationGracePeriodSeconds: 120
      # The Service's variables would read as etcd's own flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 2379
        runAsGroup: 2379
        fsGroup: 2379
        seccompProfile: {type: RuntimeDefault}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            - matchExpressions:
              - key: node.kubernetes.io/microk8s-controlplane
                operator: Exists
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: etcd}
      initContainers:
        - name: mountgate
          image: "localhost/mountgate:dev"
          imagePullPolicy: IfNotPresent
          args: [copy-to, /mountgate]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: mountgate, mountPath: /mountgate}
      containers:
        - name: etcd
          image: "gcr.io/etcd-development/etcd:v3.6.17"
          command:
            - /mountgate/mountgate
            - run
            - --statefulset=$(NAMESPACE)/etcd
            - --claim=data-$(POD)
            - --on-loss=rejoin
            - --backup-dir=/var/backups/etcd
            - --backup-every=1h
            - --backup-keep=6
            - --metrics-address=:9811
            - --
            - etcd
          # There is no --initial-cluster: the first pod bootstraps the cluster, and mountgate run has the others join it.
          args:
            - --name=$(POD)
            - --data-dir=/var/lib/etcd
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=https://$(POD).etcd.$(NAMESPACE).svc:2379
            - --initial-advertise-peer-urls=https://$(POD).etcd.$(NAMESPACE).svc:2380
            - --client-cert-auth
            - --trusted-ca-file=/etc/etcd/server/ca.crt
            - --cert-file=/etc/etcd/server/tls.crt
            - --key-file=/etc/etcd/server/tls.key
            - --peer-client-cert-auth
            - --peer-cert-allowed-cn=etcd.$(NAMESPACE)
            - --peer-trusted-ca-file=/etc/etcd/server/ca.crt
            - --peer-cert-file=/etc/etcd/server/tls.crt
            - --peer-key-file=/etc/etcd/server/tls.key
            - --peer-client-cert-file=/etc/etcd/peer/tls.crt
            - --peer-client-key-file=/etc/etcd/peer/tls.key
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: backups, mountPath: /var/backups/etcd}
            - {name: server-tls, mountPath: /etc/etcd/server, readOnly: true}
            - {name: peer-tls, mountPath: /etc/etcd/peer, readOnly: true}
            - {name: mountgate, mountPath: /mountgate, readOnly: true}
            - {name: socket, mountPath: /run/mountgate}
      volumes:
        - {name: server-tls, secret: {secretName: etcd-server-tls, defaultMode: 288}} # 0440
        - {name: peer-tls, secret: {secretName: etcd-peer-tls, defaultMode: 288}}
        - {name: mountgate, emptyDir: {}}
        - {name: socket, emptyDir: {medium: Memory}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: mountgate
        accessModes: [ReadWriteOncePod]
        resources:
          requests: {storage: 8Gi}
    - metadata:
        name: backups
      spec:
        storageClassName: mountgate
        accessModes: [ReadWriteOncePod]
        resources:
          requests: {storage: 8Gi}
---
# Source: etcd/templates/own-ca.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: etcd-certs
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
# Source: etcd/templates/own-ca.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: etcd-certs
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
  # RBAC cannot limit a create by name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [etcd-ca, etcd-server-tls, etcd-peer-tls, etcd-client-tls]
    verbs: [get, update]
---
# Source: etcd/templates/own-ca.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: etcd-certs
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: etcd-certs}
subjects:
  - {kind: ServiceAccount, name: etcd-certs}
---
# Source: etcd/templates/own-ca.yaml
# The keys are made in the cluster, and outlast the release, as its claims do.
apiVersion: batch/v1
kind: Job
metadata:
  name: etcd-certs
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-weight: "1"
spec:
  ttlSecondsAfterFinished: 60
  backoffLimit: 3
  template:
    spec:
      serviceAccountName: etcd-certs
      restartPolicy: Never
      # The Service's variables would read as etcd's own flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 2379
        runAsGroup: 2379
        fsGroup: 2379
        seccompProfile: {type: RuntimeDefault}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
            - matchExpressions:
              - key: node.kubernetes.io/microk8s-controlplane
                operator: Exists
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
      containers:
        - name: issue-certs
          image: "localhost/mountgate:dev"
          imagePullPolicy: IfNotPresent
          args: [issue-certs, etcd, --namespace=$(NAMESPACE), --cluster-domain=cluster.local]
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

