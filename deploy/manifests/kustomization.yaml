apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - mountgate.yaml
# No image is published. Build and push one (docs/statefulset.md), and name it here.
images:
  - name: localhost/mountgate
    newName: localhost/mountgate
    newTag: dev
