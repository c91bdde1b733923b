apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.88.0.1, bindPort: 443}
nodeRegistration: {name: node-a, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
etcd:
  local: {imageRepository: gcr.io/etcd-development, imageTag: v3.6.17}
