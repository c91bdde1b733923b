apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $IP}
nodeRegistration: {ignorePreflightErrors: [SystemVerification]}
patches: {directory: "$PATCHES"}
bootstrapTokens: [{token: labtok.0000000000000000, ttl: 0s}]
certificateKey: "0000000000000000000000000000000000000000000000000000000000000000"
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $VERSION
controlPlaneEndpoint: $BALANCER
imageRepository: localhost
encryptionAlgorithm: ECDSA-P256
apiServer: $APISERVER
# The LAN serves both.
dns: {disabled: true}
proxy: {disabled: true}
---
# Only what a machine without its own kernel needs. Every timing is kubelet's default.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
