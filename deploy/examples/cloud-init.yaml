#cloud-config
# Prepares a new node, before kubeadm. The image has the package at /opt/mountgate.deb.
# Leave the disk out of fs_setup and mounts: mountgate formats and mounts it.
runcmd:
  # cloud-init goes on after a failure, and etcd would start on the root disk.
  - set -e
  - [dpkg, -i, /opt/mountgate.deb]
  - [mountgate, setup, --yes, --device, /dev/disk/by-id/nvme-example, --backup-dir, /var/backups/etcd]
  - [kubeadm, init, --config, /etc/kubernetes/kubeadm.yaml]
