#!/bin/sh
# The body of "make copy": copies $SNIPPET and its test into the package at $TO,
# changing only the package line. An add-on brings the snippets that it needs, if
# the package lacks them. It runs from the top of the toolbox.
set -eu
unset CDPATH
export LC_ALL=C # so that A-Z means just that

die() {
	printf 'make copy: %s\n' "$1" >&2
	exit 1
}

case $SNIPPET in
retry | retry_generic | retry_sqlite_delays | retry_ctx) from=$SNIPPET ;;
retry_http | download) from=retry_ctx ;;
*) die "set SNIPPET to one of retry, retry_generic, retry_sqlite_delays, retry_ctx, retry_http, download" ;;
esac

# Most shells leave the ~ in TO=~/src as it is.
case $TO in
"") die "say where to, as in: make copy SNIPPET=$SNIPPET TO=path/to/package" ;;
\~ | \~/*) dir=$HOME${TO#?} ;;
\~*) die "only ~/ is understood: set TO to the full path" ;;
/* | [A-Za-z]:[/\\]*) dir=$TO ;;
*) dir=$PWD/$TO ;;
esac

# The go tool knows which files count. With modules off and -find it needs no
# go.mod, imports or network; with cgo on it sees files that import "C".
package_of() (
	cd "$dir"
	GO111MODULE=off GOTOOLCHAIN=local GOFLAGS=-find CGO_ENABLED=1 \
		go list -e -f '{{.Name}}{{if .InvalidGoFiles}}: {{.Error}}{{end}}' "$1"
)

found=
if [ -d "$dir" ]; then
	dir=$(cd "$dir" && pwd)
	found=$(package_of .)
	# If every file is for another system or build tag, ask of each by name. A
	# main may be a generator, so any other name wins, and an ignored file does not count.
	if [ -z "$found" ]; then
		for file in "$dir"/*.go; do
			if [ "${found:-main}" = main ] && [ -f "$file" ] && ! grep -Eq '^//(go:build| \+build) ignore' "$file"; then
				name=$(package_of "./${file##*/}")
				found=${name:-$found}
			fi
		done
	fi
elif [ -e "$dir" ]; then
	die "$dir is not a folder: set TO to your package's folder"
fi

pkg=${found:-${PKG:-$(basename "$dir")}}
case $found in
*:*) die "fix the package in $dir first:${found#*:}" ;;
"")
	case $pkg in
	_ | [0-9]* | *[!A-Za-z0-9_]* | break | case | chan | const | continue | default | defer | \
		else | fallthrough | for | func | go | goto | if | import | interface | map | package | \
		range | return | select | struct | switch | type | var)
		die "\"$pkg\" cannot name a Go package: give a name, as in PKG=billing" ;;
	esac ;;
*) [ "${PKG:-$found}" = "$found" ] || die "$dir holds package $found, not $PKG: leave PKG out" ;;
esac

# A copy is known by its own header, so its file may have been renamed.
revision_in() {
	cat "$1"/*.go 2>/dev/null | sed -n "s|^// retry-toolbox/$2, revision \([0-9][0-9]*\).*|\1|p" | head -n 1
}

# An add-on's header lists what it needs, read here as "retry_ctx:2". Only that revision will do.
needs_of() {
	sed -n 's|^// It needs .*/\([a-z_]*\)[.go]*, revision \([0-9]*\) .*|\1:\2|p' "$1"
}

upgrade="so nothing was written: upgrade them together (see .github/REVISIONS.md)"
files=
for need in $(needs_of "$from/$SNIPPET.go"); do
	name=${need%:*} wanted=${need#*:}
	has=$(revision_in "$dir" "$name")
	if [ -n "$has" ]; then
		[ "$has" = "$wanted" ] || die "$SNIPPET needs $name revision $wanted, but $dir has revision $has, $upgrade"
	elif [ -e "$dir/$name.go" ]; then
		die "$SNIPPET needs $name revision $wanted, but $dir/$name.go states no revision, so nothing was written: put its header back"
	else
		files="$files $name.go ${name}_test.go"
	fi
done
files="$files $SNIPPET.go ${SNIPPET}_test.go"

# An add-on that is already there must get the revisions that it needs, too.
for addon in "$dir"/*.go; do
	[ -f "$addon" ] || continue
	for need in $(needs_of "$addon"); do
		name=${need%:*} wanted=${need#*:}
		case $files in *" $name.go "*)
			ours=$(revision_in "$from" "$name")
			[ "$ours" = "$wanted" ] || die "$addon needs $name revision $wanted, but this is revision $ours, $upgrade" ;;
		esac
	done
done

for file in $files; do
	if [ -e "$dir/$file" ] || [ -L "$dir/$file" ]; then
		die "$dir/$file exists, so nothing was written: move it away first"
	fi
done

mkdir -p "$dir"
set -C # no overwriting, even of a file that has appeared since
for file in $files; do
	sed "s/^package main/package $pkg/" "$from/$file" >"${dir%/}/$file"
	printf 'wrote %s (package %s)\n' "${dir%/}/$file" "$pkg"
done
