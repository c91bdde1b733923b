# RBAC cannot tell one node's plugin from another's. Its token can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "mountgate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [storage.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [volumeattachments/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [persistentvolumes, configmaps]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-plugin
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  variables:
    - name: spec
      expression: "dyn(oldObject == null ? object : oldObject).spec"
    - name: node
      expression: request.userInfo.extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
  validations:
    - expression: >-
        request.resource.resource != "volumeattachments" ||
        variables.spec.nodeName == variables.node && variables.spec.attacher == "{{ .Values.driverName }}"
      message: a mountgate plugin may report only on its own node's attachments
    - expression: >-
        request.resource.resource != "persistentvolumes" ||
        has(variables.spec.csi) && variables.spec.csi.driver == "{{ .Values.driverName }}"
      message: a mountgate plugin may change only its own driver's volumes
    - expression: >-
        request.resource.resource != "persistentvolumes" || request.operation != "UPDATE" ||
        {{- if eq .Values.mode "node" }}
        dyn(object).spec == variables.spec && object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        {{- end }}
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
        dyn(object).spec.?taints.orValue([]).filter(t, t.key != "{{ .Values.driverName }}/agent-not-ready") ==
        variables.spec.?taints.orValue([]).filter(t, t.key != "{{ .Values.driverName }}/agent-not-ready")
      message: a mountgate plugin may change only its own taint of its own node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "mountgate.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}
  validationActions: [Deny]
