# The release's name is that of the StatefulSet, and of its Service.

# 1, 3, 5 or 7. With none, a new set has three, and an upgrade keeps what kubectl scale has set.
replicas: null

# The driver's image. No image is published: see docs/statefulset.md.
image:
  repository: localhost/mountgate
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

etcd:
  # 3.5 or later.
  image: gcr.io/etcd-development/etcd:v3.6.17
  # More flags, such as --auto-compaction-retention=1h.
  args: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}

run:
  # "rejoin" replaces a member that has lost its data. "hold" waits for kubectl mountgate rejoin.
  onLoss: rejoin
  # More flags of mountgate run.
  args: []

# Kubernetes lets no class or size be edited here. To grow a volume, edit its claim.
storage:
  storageClass: mountgate
  size: 8Gi

backup:
  # "0" saves one only on demand.
  every: 1h
  # There must be room for one more, in five sixths of the claim: these suit a database of up to 900 MiB.
  keep: 6
  size: 8Gi
  # Each member gets a claim of its own. A class on other disks than the data's outlasts more.
  storageClass: mountgate
  # In their place: one ReadWriteMany claim for all members, which you have made.
  existingClaim: ""
  # A bucket that also gets every change: see docs/history.md.
  remote:
    # s3://BUCKET/PREFIX, with a prefix for this release alone.
    url: ""
    # These two are for a server other than Amazon's.
    endpoint: ""
    region: ""
    # A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. With none, the pod's or the node's role counts.
    credentialsSecret: ""
    # Public keys of age. With none, unencrypted must be true.
    recipients: []
    unencrypted: false
    keepFor: 30d

tls:
  # With no name, a Job makes a CA for this release alone. With one, cert-manager issues the certificates,
  # and must put the issuer's ca.crt in their Secrets.
  issuerRef:
    name: ""
    kind: Issuer
    group: cert-manager.io
  # Also take clients with no TLS, and so with no proof of who they are. It is for moving them over.
  allowPlainClients: false
  clusterDomain: cluster.local

# These suit the driver's default, the control-plane nodes.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
        - matchExpressions: [{key: node.kubernetes.io/microk8s-controlplane, operator: Exists}]
tolerations:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
priorityClassName: ""
podAnnotations: {}
