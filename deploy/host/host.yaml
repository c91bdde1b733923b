# The host gate's config: /etc/mountgate/host.yaml
volumes:
  - name: etcd-main
    device: /dev/disk/by-id/nvme-example
    dataDir: /var/lib/etcd
    manifest: /etc/kubernetes/manifests/etcd.yaml # omit for a systemd etcd
    onLoss: hold # keep etcd down if its member is missing, stale, foreign or damaged
    fsType: ext4
    mountOptions: [noatime]
