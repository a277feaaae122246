name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  GOTOOLCHAIN: local

jobs:
  # The README's oldest Go for the snippets. It leaves the tests out.
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: "1.23"
          cache: false
      - run: go build ./... && go vet ./...

  # The README's oldest Go for the tests, and the two newest.
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        go: ["1.25", oldstable, stable]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: ${{ matrix.go }}
          cache: false
      - run: go test ./...
      # HTTP/2 and Close differ between releases.
      - name: Run the web checks
        if: runner.os == 'Linux'
        run: make snippets && cd .github/checks && go test ${{ matrix.go == '1.25' && '-modfile=go1.25.mod' || '' }} ./web
      - name: Copy with the Mac's own make and sh
        if: runner.os == 'macOS'
        run: make copy SNIPPET=download TO="~/it's a path/billing"

  all:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false
      - run: sudo apt-get update && sudo apt-get install -y postgresql
      - run: make test lint check
