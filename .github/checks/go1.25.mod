// For "go test -modfile=go1.25.mod ./web" on Go 1.25, which the modules in go.mod are too new for.
module retry-toolbox/checks

go 1.25.0

require (
	go.uber.org/goleak v1.3.0
	golang.org/x/oauth2 v0.34.0
)
