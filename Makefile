# Written for GNU Make 3.81 and POSIX sh, which is what a Mac has.

GOLANGCI_LINT = go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
ACTIONLINT = go run github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
CHECKS = .github/checks
# Two of the SQLite drivers register the name "sqlite3", so one is renamed. The tag gives mattn FTS5.
CHECKS_TEST = GOFLAGS="$$(go env GOFLAGS) -tags=sqlite_fts5 -ldflags=-X=github.com/ncruces/go-sqlite3/driver.driverName=ncruces" go test

.PHONY: help copy test lint check bench snippets

help:
	@sed -n 's/^## //p' Makefile

## make copy SNIPPET=retry_ctx TO=path/to/package [PKG=name]
##              copy a snippet, its test and what it needs; a relative TO starts from this folder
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
lint: snippets
	! gofmt -d . 2>&1 | grep .
	go vet ./...
	$(GOLANGCI_LINT) run -c .github/golangci.yml
	cd $(CHECKS) && go vet ./... && $(GOLANGCI_LINT) run -c ../golangci.yml
	$(ACTIONLINT) .github/workflows/*.yml

## make check   real databases and servers, properties, pasting and the docs; needs a C compiler
check: snippets
	go test -race ./...
	cd $(CHECKS) && $(CHECKS_TEST) -count=1 -timeout 30m -skip RealPostgres . ./storm ./tailored
	cd $(CHECKS) && $(CHECKS_TEST) -count=1 -run Moving ./bench
	cd $(CHECKS) && go test -count=1 -race ./web
	cd $(CHECKS) && $(CHECKS_TEST) -count=1 -run RealPostgres -v .

## make bench   measure the snippets beside the libraries, and redraw the picture
bench: snippets
	cd $(CHECKS)/bench && $(CHECKS_TEST) -timeout 30m

# The checks get the snippets as a user does.
snippets:
	@rm -rf $(CHECKS)/snippets
	@for name in retry retry_generic retry_sqlite_delays retry_ctx retry_http download; do \
		$(MAKE) copy SNIPPET=$$name TO=$(CHECKS)/snippets PKG=snippets >/dev/null || exit; \
	done
