version: "2"
run:
  timeout: 20m
  build-tags: [e2e, vm]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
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
    errcheck:
      # Whatever must reach the disk is flushed, and checked, before it is closed.
      exclude-functions:
        - (*os.File).Close
        - (*os.Root).Close
        - (io.Closer).Close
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
        path: _test\.go
        text: dot-imports
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/mountgate/mountgate
