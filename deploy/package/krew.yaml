# make dist adds the version and the platforms, and writes it to dist/krew.yaml.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: mountgate
spec:
  version: @VERSION@
  homepage: https://github.com/mountgate/mountgate
  shortDescription: See, back up and repair an etcd StatefulSet
  description: |
    Shows the members, quorum, claims, gates and backups of an etcd that runs
    on mountgate's volumes, and what to do next. It saves a backup, restores
    the whole set, replaces one member, and ends a hold.
  platforms:
