# The host gate's config: /etc/mountgate/host.yaml
volumes:
  - name: etcd-main
    device: /dev/disk/by-id/nvme-example
    dataDir: /var/lib/etcd
    manifest: /etc/kubernetes/manifests/etcd.yaml # omit for a systemd etcd
    fsType: ext4
    mountOptions: [noatime]
