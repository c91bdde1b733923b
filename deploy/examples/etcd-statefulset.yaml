# A three-member etcd on gated volumes. It has no TLS and no authentication: add
# both before it holds anything of value. A member that loses its data replaces
# itself. For one that has lost its disk, delete its claim and its pod.
apiVersion: v1
kind: Service
metadata:
  name: etcd
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app: etcd}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: etcd}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
spec:
  serviceName: etcd
  replicas: 3
  # No member is ready without a quorum, so none may wait for another.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels: {app: etcd}
    spec:
      automountServiceAccountToken: false
      # The Service's variables would read as etcd's own flags.
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
              - matchExpressions: [{key: node.kubernetes.io/microk8s-controlplane, operator: Exists}]
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: etcd}
      securityContext:
        runAsNonRoot: true
        runAsUser: 2379
        runAsGroup: 2379
        fsGroup: 2379
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: mountgate
          image: localhost/mountgate:dev # the driver's image
          args: [copy-to, /mountgate]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: mountgate, mountPath: /mountgate}
      containers:
        - name: etcd
          image: gcr.io/etcd-development/etcd:v3.6.17
          command: [/mountgate/mountgate, run, --on-loss=rejoin, --, etcd]
          args:
            - --name=$(POD)
            - --data-dir=/var/lib/etcd
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=http://$(POD).$(DOMAIN):2379
            - --initial-advertise-peer-urls=http://$(POD).$(DOMAIN):2380
            - --initial-cluster=etcd-0=http://etcd-0.$(DOMAIN):2380,etcd-1=http://etcd-1.$(DOMAIN):2380,etcd-2=http://etcd-2.$(DOMAIN):2380
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: DOMAIN, value: etcd.$(NAMESPACE).svc}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          # /readyz needs a quorum and /livez does not, so losing one restarts no member.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 15
            failureThreshold: 8
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: mountgate, mountPath: /mountgate, readOnly: true}
      volumes:
        - {name: mountgate, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: mountgate
        accessModes: [ReadWriteOncePod]
        resources:
          requests: {storage: 8Gi}
