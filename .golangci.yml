version: "2"
run:
  timeout: 20m
  build-tags: [e2e, ha, man, vm]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - funlen
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # The floors of docs/map.md, from the bottom up. Each may import those below it, and nothing else of this module.
    depguard:
      rules:
        ground:
          files: ["**/internal/linux/**", "**/internal/etcddir/**", "**/internal/state/**", "**/internal/words/**", "**/internal/yamlsize/**", "**/internal/retry/**", "**/internal/raftlog/**", "**/internal/room/**", "**/internal/dialog/**", "**/internal/outcome/**", "**/internal/audit/**", "**/internal/version/**", "**/internal/statefulset/**", "**/internal/moment/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux
            - github.com/mountgate/mountgate/internal/etcddir
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/audit
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/room
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/version
        disks-and-etcd:
          files: ["**/pkg/mounter/**", "**/internal/etcd/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/audit
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/room
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/version
            - github.com/mountgate/mountgate/internal/etcd
        record:
          files: ["**/internal/record/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/audit
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/room
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/version
            - github.com/mountgate/mountgate/pkg/mounter
            - github.com/mountgate/mountgate/internal/etcd
        rule:
          files: ["**/internal/verdict/**", "**/internal/channel/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/audit
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/room
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/version
            - github.com/mountgate/mountgate/pkg/mounter
            - github.com/mountgate/mountgate/internal/etcd
            - github.com/mountgate/mountgate/internal/record
        gate:
          files: ["**/internal/gate/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/audit
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/room
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/version
            - github.com/mountgate/mountgate/pkg/mounter
            - github.com/mountgate/mountgate/internal/etcd
            - github.com/mountgate/mountgate/internal/record
            - github.com/mountgate/mountgate/internal/verdict
            - github.com/mountgate/mountgate/internal/channel
        procedures:
          files: ["**/internal/procedure/**", "**/internal/backup/**", "**/internal/history/**", "**/internal/status/**", "**/internal/metrics/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/audit
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/room
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/version
            - github.com/mountgate/mountgate/pkg/mounter
            - github.com/mountgate/mountgate/internal/etcd
            - github.com/mountgate/mountgate/internal/record
            - github.com/mountgate/mountgate/internal/verdict
            - github.com/mountgate/mountgate/internal/channel
            - github.com/mountgate/mountgate/internal/gate
            - github.com/mountgate/mountgate/internal/status
            - github.com/mountgate/mountgate/internal/procedure
            - github.com/mountgate/mountgate/internal/backup
            - github.com/mountgate/mountgate/internal/history
        sites:
          files: ["**/internal/host/volume/**", "**/internal/driver/volumes/**", "**/internal/driver/claims/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/audit
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/room
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/version
            - github.com/mountgate/mountgate/pkg/mounter
            - github.com/mountgate/mountgate/internal/etcd
            - github.com/mountgate/mountgate/internal/record
            - github.com/mountgate/mountgate/internal/verdict
            - github.com/mountgate/mountgate/internal/channel
            - github.com/mountgate/mountgate/internal/gate
            - github.com/mountgate/mountgate/internal/procedure
            - github.com/mountgate/mountgate/internal/backup
            - github.com/mountgate/mountgate/internal/history
            - github.com/mountgate/mountgate/internal/status
            - github.com/mountgate/mountgate/internal/metrics
            - github.com/mountgate/mountgate/internal/statefulset
            - github.com/mountgate/mountgate/internal/kube
            - github.com/mountgate/mountgate/internal/driver/claims
        host-parts:
          files: ["**/internal/host/config/**", "**/internal/host/system/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/audit
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/room
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/version
            - github.com/mountgate/mountgate/pkg/mounter
            - github.com/mountgate/mountgate/internal/etcd
            - github.com/mountgate/mountgate/internal/record
            - github.com/mountgate/mountgate/internal/verdict
            - github.com/mountgate/mountgate/internal/channel
            - github.com/mountgate/mountgate/internal/gate
            - github.com/mountgate/mountgate/internal/procedure
            - github.com/mountgate/mountgate/internal/backup
            - github.com/mountgate/mountgate/internal/history
            - github.com/mountgate/mountgate/internal/status
            - github.com/mountgate/mountgate/internal/metrics
            - github.com/mountgate/mountgate/internal/host/volume
            - github.com/mountgate/mountgate/internal/driver/volumes
        host-procedures:
          files: ["**/internal/host/install/**", "**/internal/host/recovery/**", "**/internal/host/retire/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/audit
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/room
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/version
            - github.com/mountgate/mountgate/pkg/mounter
            - github.com/mountgate/mountgate/internal/etcd
            - github.com/mountgate/mountgate/internal/record
            - github.com/mountgate/mountgate/internal/verdict
            - github.com/mountgate/mountgate/internal/channel
            - github.com/mountgate/mountgate/internal/gate
            - github.com/mountgate/mountgate/internal/procedure
            - github.com/mountgate/mountgate/internal/backup
            - github.com/mountgate/mountgate/internal/history
            - github.com/mountgate/mountgate/internal/status
            - github.com/mountgate/mountgate/internal/metrics
            - github.com/mountgate/mountgate/internal/host/volume
            - github.com/mountgate/mountgate/internal/driver/volumes
            - github.com/mountgate/mountgate/internal/host/config
            - github.com/mountgate/mountgate/internal/host/system
        # It builds for macOS too.
        plugin:
          files: ["**/internal/kubectl/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/statefulset
            - github.com/mountgate/mountgate/internal/moment
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/raftlog
            - github.com/mountgate/mountgate/internal/version
            - github.com/mountgate/mountgate/internal/dialog
            - github.com/mountgate/mountgate/internal/outcome
        front-ends:
          files: ["**/internal/host/*.go", "**/internal/pod/**", "**/internal/run/**", "**/internal/driver/**", "**/internal/kube/**", "!$test"]
          deny:
            - {pkg: github.com/mountgate/mountgate/pkg/driver, desc: one front end does not call another}
            - {pkg: github.com/mountgate/mountgate/internal/run, desc: one front end does not call another}
        not-the-host:
          files: ["**/pkg/driver/**", "**/internal/pod/**", "**/internal/run/**", "**/internal/driver/**", "**/internal/kube/**", "!$test"]
          deny:
            - {pkg: github.com/mountgate/mountgate/internal/host, desc: one front end does not call another}
    errcheck:
      # Whatever must reach the disk is flushed, and checked, before it is closed.
      exclude-functions:
        - (*os.File).Close
        - (*os.Root).Close
        - (*go.etcd.io/bbolt.DB).Close
        - (io.Closer).Close
        - (net.Conn).Close
        - golang.org/x/sys/unix.Close
    funlen:
      lines: 70
      statements: 50
    nolintlint:
      require-explanation: true
    staticcheck:
      dot-import-whitelist:
        - github.com/mountgate/mountgate/tests/testbed
  exclusions:
    rules:
      - linters: [revive]
        path: _test\.go|tests/lab/
        text: dot-imports
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/mountgate/mountgate
