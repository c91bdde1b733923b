# The part of a KubeadmControlPlane that gates etcd. The image has the package at /opt/mountgate.deb.
# Leave the disk out of diskSetup and mounts, and etcd's dataDir at /var/lib/etcd.
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: example
spec:
  kubeadmConfigSpec:
    preKubeadmCommands:
      # Without the exit, kubeadm would run after a failure, and start etcd on the root disk.
      - dpkg -i /opt/mountgate.deb && mountgate setup --yes --device /dev/disk/by-id/nvme-example || exit 1
