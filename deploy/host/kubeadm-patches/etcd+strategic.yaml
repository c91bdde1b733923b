# Gives kubeadm's etcd the readiness probe of mountgate.
spec:
  containers:
    - name: etcd
      readinessProbe:
        $patch: replace
        exec:
          command: [/mountgate/mountgate, ready]
        periodSeconds: 5
        timeoutSeconds: 10
        failureThreshold: 3
      volumeMounts:
        - {name: mountgate, mountPath: /mountgate, readOnly: true}
  volumes:
    # A directory, so that etcd still starts if the package is removed.
    - name: mountgate
      hostPath: {path: /usr/lib/mountgate, type: DirectoryOrCreate}
