apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "$BALANCER", token: labtok.0000000000000000, unsafeSkipCAVerification: true}
controlPlane:
  localAPIEndpoint: {advertiseAddress: $IP}
  certificateKey: "0000000000000000000000000000000000000000000000000000000000000000"
nodeRegistration: {ignorePreflightErrors: [SystemVerification]}
patches: {directory: "$PATCHES"}
