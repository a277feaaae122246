# The snippets will meet their hosts' linters, so they face the common ones here,
# with none of the usual exclusions.
version: "2"
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - errorlint
    - gosec
    - lll
    - nolintlint
    - revive
  settings:
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Only what is pasted is held to 120 columns, and a nolint note may go past them.
      - path: ^checks/
        linters: [lll]
      - source: '^\t{0,3}[^\t]{1,108} //nolint:'
        linters: [lll]
      # The checks run commands, read files, echo requests and set old TLS versions by design.
      - path: ^checks/
        text: ^G(204|304|402|702|705)
      # bodyclose takes each of failsafe's policies for a response.
      - path: ^checks/bench/(http|storm)_test.go
        linters: [bodyclose]
      # A snippet leaves the package comment to its host.
      - path: ^checks/snippets/
        text: ^package-comments
      # gosec follows a URL from the demo's arguments, so a copy without the demo needs fewer nolints.
      - path: ^checks/snippets/
        linters: [nolintlint]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
