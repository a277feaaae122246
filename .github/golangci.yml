# The snippets will meet their hosts' linters, so they face the common ones here,
# with none of the usual exclusions.
version: "2"
run:
  relative-path-mode: wd
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - errorlint
    - gosec
    - nolintlint
    - revive
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
