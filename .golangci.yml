version: "2"

run:
  timeout: 10m
  build-tags: [vm, podman, browser, interop]

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - makezero
    - nilnesserr
    - nolintlint
    - reassign
    - rowserrcheck
    - wastedassign
  settings:
    errorlint:
      errorf: false # %v is how a cause is kept out of an error's chain
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
