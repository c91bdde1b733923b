# Generated from deploy/chart by make manifests. Do not edit.
---
# Source: mountgate/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mountgate
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
---
# Source: mountgate/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: mountgate
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
provisioner: csi.mountgate.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
reclaimPolicy: Retain
parameters:
  fsType: ext4
---
# Source: mountgate/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: mountgate-ssd
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
provisioner: csi.mountgate.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: false
reclaimPolicy: Retain
parameters:
  fsType: ext4
  pool: disks
  rotational: "false"
mountOptions:
  - noatime

---
# Source: mountgate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mountgate
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
rules:
  # Whose claim a volume is, whether it has had a filesystem or a member, and the events of its pod.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # The attacher.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  # The provisioner and the resizer.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattributesclasses], verbs: [list, watch]}
---
# Source: mountgate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mountgate
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mountgate}
subjects:
  - {kind: ServiceAccount, name: mountgate, namespace: kube-system}
---
# Source: mountgate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mountgate
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
rules:
  # Which claims have held members. The admission policy keeps each plugin to its own ConfigMaps.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, create, update, delete]}
  - {apiGroups: [storage.k8s.io], resources: [csistoragecapacities], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [external-resizer-csi-mountgate-io]
    verbs: [get, update]
---
# Source: mountgate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mountgate
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mountgate}
subjects:
  - {kind: ServiceAccount, name: mountgate, namespace: kube-system}

---
# Source: mountgate/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mountgate
  namespace: kube-system
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mountgate
      app.kubernetes.io/instance: mountgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mountgate
        app.kubernetes.io/instance: mountgate
      annotations:
        kubectl.kubernetes.io/default-container: mountgate
    spec:
      serviceAccountName: mountgate
      priorityClassName: system-node-critical
      # etcd may come before the pod network.
      hostNetwork: true
      # kubeadm gives that label no value; k3s, RKE2 and k0s give it "true"; MicroK8s has its own.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
              - matchExpressions: [{key: node.kubernetes.io/microk8s-controlplane, operator: Exists}]
      tolerations:
        - operator: Exists
      containers:
        - name: mountgate
          image: "localhost/mountgate:dev"
          imagePullPolicy: IfNotPresent
          args:
            - csi
            - --endpoint=unix:///csi/csi.sock
            - --node-name=$(NODE_NAME)
            - --namespace=kube-system
            - --driver-name=csi.mountgate.io
            - --mode=all
            - --default-format=blank
            - --default-on-loss=hold
            - "--state-dir=/var/lib/mountgate"
            - "--kubelet-dir=/var/lib/kubelet"
            - --metrics-address=:9809
            - --v=0
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: 9809}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          # The paths are the host's own, so that its commands and ours agree.
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: kubelet, mountPath: "/var/lib/kubelet", mountPropagation: Bidirectional}
            - {name: state, mountPath: "/var/lib/mountgate"}
            - {name: dev, mountPath: /dev}
        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.15.0
          args:
            - --csi-address=/csi/csi.sock
            - "--kubelet-registration-path=/var/lib/kubelet/plugins/csi.mountgate.io/csi.sock"
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            # The socket is a privileged container's, which SELinux keeps ordinary ones from.
            seLinuxOptions: {type: spc_t}
          resources:
            requests:
              cpu: 5m
              memory: 32Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
          args:
            - --csi-address=/csi/csi.sock
            - --node-deployment
            - --strict-topology
            - --immediate-topology=false
            - --enable-capacity
            # Owned by the pod, a node's capacity goes away with the node.
            - --capacity-ownerref-level=0
            - --timeout=2m
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            # The socket is a privileged container's, which SELinux keeps ordinary ones from.
            seLinuxOptions: {type: spc_t}
          resources:
            requests:
              cpu: 5m
              memory: 32Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: resizer
          image: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            # It would watch every pod of the cluster.
            - --handle-volume-inuse-error=false
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            # The socket is a privileged container's, which SELinux keeps ordinary ones from.
            seLinuxOptions: {type: spc_t}
          resources:
            requests:
              cpu: 5m
              memory: 32Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - name: socket
          hostPath: {path: "/var/lib/kubelet/plugins/csi.mountgate.io", type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}
        - name: kubelet
          hostPath: {path: "/var/lib/kubelet", type: Directory}
        - name: state
          hostPath: {path: "/var/lib/mountgate", type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: /dev, type: Directory}

---
# Source: mountgate/templates/storage.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.mountgate.io
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
spec:
  # The attachment carries the device path.
  attachRequired: true
  # Each repeated publish verifies the volume, and restores a lost mount.
  requiresRepublish: true
  # A hold is an event on the pod.
  podInfoOnMount: true
  storageCapacity: true
  seLinuxMount: true
  # The driver applies fsGroup itself, and never under a running pod.
  fsGroupPolicy: None
  volumeLifecycleModes: [Persistent]
---
# Source: mountgate/templates/policy.yaml
# RBAC cannot tell one node's plugin from another's. Its token can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mountgate
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [storage.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [volumeattachments/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [persistentvolumes, configmaps]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-plugin
      expression: request.userInfo.username == "system:serviceaccount:kube-system:mountgate"
  variables:
    - name: spec
      expression: "dyn(oldObject == null ? object : oldObject).spec"
    - name: node
      expression: request.userInfo.extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
  validations:
    - expression: >-
        request.resource.resource != "volumeattachments" ||
        variables.spec.nodeName == variables.node && variables.spec.attacher == "csi.mountgate.io"
      message: a mountgate plugin may report only on its own node's attachments
    - expression: >-
        request.resource.resource != "persistentvolumes" ||
        has(variables.spec.csi) && variables.spec.csi.driver == "csi.mountgate.io"
      message: a mountgate plugin may change only its own driver's volumes
    - expression: >-
        request.resource.resource != "persistentvolumes" || request.operation != "UPDATE" ||
        (!oldObject.metadata.?annotations[?"mountgate.io/filesystem"].hasValue() ||
        object.metadata.?annotations[?"mountgate.io/filesystem"] == oldObject.metadata.?annotations[?"mountgate.io/filesystem"])
      message: a mountgate plugin may not change which filesystem a volume has had
    - expression: >-
        request.resource.resource != "configmaps" ||
        [dyn(object), dyn(oldObject)].all(o, o == null ||
        o.metadata.name.startsWith("mountgate-member-") && o.metadata.?annotations[?"mountgate.io/node"].orValue("-") == variables.node)
      message: a mountgate plugin may change only its own node's records of members
    - expression: >-
        request.resource.resource != "nodes" ||
        request.name == variables.node &&
        object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?annotations == oldObject.metadata.?annotations &&
        dyn(object).spec.?unschedulable == variables.spec.?unschedulable &&
        dyn(object).spec.?taints.orValue([]).filter(t, t.key != "csi.mountgate.io/agent-not-ready") ==
        variables.spec.?taints.orValue([]).filter(t, t.key != "csi.mountgate.io/agent-not-ready")
      message: a mountgate plugin may change only its own taint of its own node
---
# Source: mountgate/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mountgate
  labels:
    app.kubernetes.io/name: mountgate
    app.kubernetes.io/instance: mountgate
spec:
  policyName: mountgate
  validationActions: [Deny]
