apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/manifests
cgroupDriver: cgroupfs
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
# There is no API server to ask.
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
enableServer: false
# The shortest waits between restarts that kubelet allows.
syncFrequency: 1s
fileCheckFrequency: 1s
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
