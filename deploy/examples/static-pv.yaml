# A disk that you attach yourself. A blank one is formatted; for one that holds
# data, add its fsUUID.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: etcd-disk-0
spec:
  storageClassName: ""
  accessModes: [ReadWriteOncePod]
  capacity: {storage: 8Gi}
  csi:
    driver: csi.mountgate.io
    # The disk's identity is derived from this: keep it unique, and never change it.
    volumeHandle: etcd-disk-0
    volumeAttributes:
      devicePath: /dev/disk/by-id/nvme-example
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: kubernetes.io/hostname, operator: In, values: [node-a]}
