# An etcd static pod that gets its certificates from the Secrets peer-NODE and
# server-NODE, and is ready only on its own live disk and with a quorum. Set
# --initial-cluster for more than one member.
apiVersion: v1
kind: Pod
metadata:
  name: etcd
  namespace: kube-system
  labels: {component: etcd}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  initContainers:
    - name: peer-certs
      image: localhost/mountgate:dev # name your own
      args: [certs, "--commonname=system:etcd-peer:$(NODE)", --assetsdir=/certs, --namespace=kube-system, --kubeconfig=/kubeconfig]
      env: &env
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
      volumeMounts: &fetch
        - {name: certs, mountPath: /certs}
        - {name: kubeconfig, mountPath: /kubeconfig, readOnly: true}
    - name: server-certs
      image: localhost/mountgate:dev
      args: [certs, "--commonname=system:etcd-server:$(NODE)", --assetsdir=/certs, --namespace=kube-system, --kubeconfig=/kubeconfig]
      env: *env
      volumeMounts: *fetch
  containers:
    - name: etcd
      image: gcr.io/etcd-development/etcd:v3.6.17
      command:
        - etcd
        - --name=$(NODE)
        - --data-dir=/var/lib/etcd
        - --listen-client-urls=https://0.0.0.0:2379
        - --advertise-client-urls=https://$(IP):2379
        - --listen-peer-urls=https://0.0.0.0:2380
        - --initial-advertise-peer-urls=https://$(IP):2380
        - --initial-cluster=$(NODE)=https://$(IP):2380
        - --listen-metrics-urls=http://127.0.0.1:2381
        - --client-cert-auth
        - --trusted-ca-file=/ca.crt
        - --cert-file=/certs/system:etcd-server:$(NODE).crt
        - --key-file=/certs/system:etcd-server:$(NODE).key
        - --peer-client-cert-auth
        - --peer-trusted-ca-file=/ca.crt
        - --peer-cert-file=/certs/system:etcd-peer:$(NODE).crt
        - --peer-key-file=/certs/system:etcd-peer:$(NODE).key
      env: *env
      ports:
        - {name: client, containerPort: 2379}
        - {name: metrics, containerPort: 2381}
      readinessProbe:
        exec:
          # kubelet does not expand a downward-API variable here, so mountgate does.
          command:
            - /mountgate/mountgate
            - ready
            - --endpoint=https://127.0.0.1:2379
            - --endpoint=http://127.0.0.1:2381
            - --cacert=/ca.crt
            - --cert=/certs/system:etcd-peer:${NODE}.crt
            - --key=/certs/system:etcd-peer:${NODE}.key
        periodSeconds: 5
        timeoutSeconds: 10
        failureThreshold: 2
      startupProbe:
        httpGet: {host: 127.0.0.1, path: /livez, port: metrics}
        periodSeconds: 2
        failureThreshold: 300
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /livez, port: metrics}
        timeoutSeconds: 15
        failureThreshold: 8
      resources:
        requests: {cpu: 100m, memory: 256Mi}
      volumeMounts:
        - {name: data, mountPath: /var/lib/etcd}
        - {name: certs, mountPath: /certs, readOnly: true}
        - {name: ca, mountPath: /ca.crt, readOnly: true}
        - {name: mountgate, mountPath: /mountgate, readOnly: true}
  volumes:
    - {name: data, hostPath: {path: /var/lib/etcd, type: Directory}}
    # On the host, so that the pair is still there after a full outage.
    - {name: certs, hostPath: {path: /etc/kubernetes/etcd-certs, type: DirectoryOrCreate}}
    - {name: ca, hostPath: {path: /etc/kubernetes/pki/etcd/ca.crt, type: File}}
    # A static pod has no service account. This user needs only to get the two Secrets.
    - {name: kubeconfig, hostPath: {path: /etc/kubernetes/etcd-certs.conf, type: File}}
    - {name: mountgate, hostPath: {path: /usr/lib/mountgate, type: DirectoryOrCreate}}
