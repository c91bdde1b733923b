# No image is published. Build and push one (docs/statefulset.md), and name it here.
image:
  repository: localhost/mountgate
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

sidecars:
  provisioner: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
  resizer: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
  registrar: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.15.0
  resources:
    requests: {cpu: 5m, memory: 32Mi}

driverName: csi.mountgate.io
# "node" leaves provisioning and attaching to another controller.
mode: all
# For volumes with no "format" of their own. New encrypted cloud disks may need "unrecognized".
defaultFormat: blank
# For volumes with no "onLoss" of their own. "warn" is for pods that heal themselves without mountgate run.
defaultOnLoss: hold
# Exactly as kubelet's --root-dir spells it. On k0s it is /var/lib/k0s/kubelet,
# and on MicroK8s /var/snap/microk8s/common/var/lib/kubelet.
kubeletDir: /var/lib/kubelet
# Holds the records and the file pool. It may not lie under kubeletDir.
stateDir: /var/lib/mountgate
# What the file pool leaves free, such as 20Gi. Keep it above kubelet's eviction threshold.
poolReserve: ""
# Globs of the disks that the disk pool may format, such as /dev/disk/by-id/nvme-Samsung_*.
disks: []
# More topology to report, beside the driver's own key.
topology: {}
# On the node's own network.
metricsPort: 9809
logLevel: 0

# With no value, this label means a control-plane node of any distribution. Set it to null for every node.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
# A volume must be served on a node that is tainted, cordoned or not ready.
tolerations:
  - operator: Exists
# No memory limit: e2fsck runs in this container, and needs what the disk needs.
resources:
  requests: {cpu: 10m, memory: 48Mi}

# By name. Set one to null to leave it out.
storageClasses:
  mountgate:
    reclaimPolicy: Retain
    parameters:
      fsType: ext4
  # A whole solid-state disk for each claim, out of those under "disks".
  mountgate-ssd:
    reclaimPolicy: Retain
    parameters:
      pool: disks
      rotational: "false"
      fsType: ext4
    mountOptions: [noatime]
