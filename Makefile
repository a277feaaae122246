# Written for GNU Make 3.81 and POSIX sh, which is what a Mac has.

GOLANGCI_LINT = go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
ACTIONLINT = go run github.com/rhysd/actionlint/cmd/actionlint@v1.7.12

.PHONY: help copy test lint

help:
	@sed -n 's/^## //p' Makefile

## make copy SNIPPET=retry_ctx TO=path/to/package [PKG=name]
##              copy a snippet and its test into your package
# The values reach the script as typed, through the environment: neither make
# nor the shell gets to read a $ or a quote in a path.
override SNIPPET := $(value SNIPPET)
override TO := $(value TO)
override PKG := $(value PKG)
export SNIPPET TO PKG
copy:
	@sh .github/copy.sh

## make test    run the snippets' tests; needs only Go
test:
	go test ./...

## make lint    gofmt, go vet, golangci-lint and actionlint
lint:
	! gofmt -d . 2>&1 | grep .
	go vet ./...
	$(GOLANGCI_LINT) run -c .github/golangci.yml
	$(ACTIONLINT) .github/workflows/*.yml
