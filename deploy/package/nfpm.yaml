# Both packages. dist.sh runs nfpm in a directory that has what the paths below name.
name: mountgate
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: admin
priority: optional
maintainer: The mountgate project
homepage: https://github.com/mountgate/mountgate
license: Apache-2.0
description: |-
  lets etcd start only on its own, working disk
  mountgate checks the disk and the member before each start of etcd, keeps
  every change, and rejoins or restores a member with one command.
depends: [e2fsprogs, xfsprogs]
umask: 0o022
contents:
  # In a directory of its own, which etcd's pod mounts for the readiness probe.
  - {dst: /usr/lib/mountgate, type: dir}
  - {src: mountgate, dst: /usr/lib/mountgate/mountgate}
  - {src: ../lib/mountgate/mountgate, dst: /usr/bin/mountgate, type: symlink}
  - {src: ../lib/mountgate/mountgate, dst: /usr/bin/kubectl-mountgate, type: symlink}
  - {src: deploy/host/*.service, dst: /usr/lib/systemd/system/}
  - {dst: /usr/share/mountgate, type: dir}
  - {src: deploy/host/*.yaml, dst: /usr/share/mountgate/}
  - {src: deploy/host/etcd-gate.conf, dst: /usr/share/mountgate/etcd-gate.conf}
  - {src: deploy/host/kubeadm-patches, dst: /usr/share/mountgate/kubeadm-patches, type: tree}
  - {dst: /usr/share/doc/mountgate, type: dir}
  - {src: "*.md", dst: /usr/share/doc/mountgate/}
  - {src: docs/*.md, dst: /usr/share/doc/mountgate/}
  - {src: LICENSE, dst: /usr/share/doc/mountgate/copyright}
  - {src: ../help/man8/*, dst: /usr/share/man/man8/}
  - {src: ../help/bash, dst: /usr/share/bash-completion/completions/mountgate}
  - {src: ../help/fish, dst: /usr/share/fish/vendor_completions.d/mountgate.fish}
  - {src: ../help/zsh, dst: /usr/share/zsh/vendor-completions/_mountgate, packager: deb}
  - {src: ../help/zsh, dst: /usr/share/zsh/site-functions/_mountgate, packager: rpm}
scripts:
  postinstall: deploy/package/postinst.sh
  preremove: deploy/package/prerm.sh
