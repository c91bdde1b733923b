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
    # The floors of docs/map.md. Each lists what it may import of this module.
    depguard:
      rules:
        ground:
          files: ["**/internal/linux/**", "**/internal/etcddir/**", "**/internal/state/**", "**/internal/words/**", "**/internal/yamlsize/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on a higher floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux/
            - github.com/mountgate/mountgate/internal/retry
        gate-and-etcd:
          files: ["**/pkg/mounter/**", "**/internal/etcd/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux/
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/etcddir
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/yamlsize
        etcd-clients:
          files: ["**/internal/etcd/*/*.go", "**/internal/channel/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux/
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/etcd
            - github.com/mountgate/mountgate/internal/words
        member:
          files: ["**/internal/member/**", "**/internal/metrics/**", "**/internal/status/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/mountgate/mountgate/, desc: it lies on no lower floor}]
          allow:
            - github.com/mountgate/mountgate/internal/linux/
            - github.com/mountgate/mountgate/internal/retry
            - github.com/mountgate/mountgate/internal/etcd
            - github.com/mountgate/mountgate/internal/state
            - github.com/mountgate/mountgate/internal/words
            - github.com/mountgate/mountgate/internal/channel
            - github.com/mountgate/mountgate/pkg/mounter
            - github.com/mountgate/mountgate/internal/member
        front-ends:
          files: ["**/internal/host/**", "**/internal/pod/**", "**/internal/run/**", "**/internal/driver/**", "**/internal/kube/**", "!$test"]
          deny:
            - {pkg: github.com/mountgate/mountgate/pkg/driver, desc: one front end does not call another}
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
