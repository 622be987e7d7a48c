# shellcheck shell=sh
# What pin, check-pins and release share. A module is known by its directory, and a pin
# is the version at which one module requires another.
set -f # the patterns are for git
export LC_ALL=C
root=$(sed -n 's/^module //p' go.mod)
number='(0|[1-9][0-9]{0,8})'

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

shallow=$(git rev-parse --is-shallow-repository)
[ "$shallow" = false ] || fail "This needs the whole history. Run: git fetch --unshallow --tags"

modules() { # in this commit
	git ls-tree -r --name-only "$1" | sed -n -e '/testdata\//d' -e 's|^go\.mod$|.|p' -e 's|/go\.mod$||p'
}

path_of() { # a module
	if [ "$1" = . ]; then echo "$root"; else echo "$root/$1"; fi
}

tag_of() { # a module, and a version
	if [ "$1" = . ]; then echo "$2"; else echo "$1/$2"; fi
}

tagged() { # prints the commit of this tag, if it exists
	git rev-parse --quiet --verify "refs/tags/$1^{commit}"
}

highest() { # of the releases and pseudo-versions on stdin, in Go's order
	awk -F '[v.-]' 'NF { printf "%09d.%09d.%09d%s %s\n", $2, $3, $4, (NF == 4 ? "~" : "-"), $0 }' | sort | sed -n '$s/.* //p'
}

above() { # whether the first version is higher than the second
	[ "$(printf '%s\n' "$1" "$2" | highest)" != "$2" ]
}

last_release() { # of a module: in the history of a commit, if one is given
	git for-each-ref --format='%(refname)' ${2:+--merged "$2"} "refs/tags/$(tag_of "$1" 'v*')" |
		sed 's|.*/||' | grep -E "^v[01]\.$number\.$number\$" | highest
}

# version_at prints Go's name for a module at a commit: https://go.dev/ref/mod#pseudo-versions
version_at() (
	commit=$(git rev-parse "$2^{commit}")
	last=$(last_release "$1" "$commit")
	stamp=$(TZ=UTC git show -s --no-show-signature --date=format-local:%Y%m%d%H%M%S --format=%cd "$commit")-$(echo "$commit" | cut -c1-12)
	if [ -z "$last" ]; then
		echo "v0.0.0-$stamp"
	elif [ "$(tagged "$(tag_of "$1" "$last")")" = "$commit" ]; then
		echo "$last"
	else
		echo "${last%.*}.$((${last##*.} + 1))-0.$stamp"
	fi
)

pin_files() {
	echo go.work
	modules HEAD | sed 's|$|/go.mod|'
}

# set_pins sets every pin to the given version, or else to its module's version at HEAD.
set_pins() (
	edits=
	for module in $(modules HEAD); do
		version=${1:-$(version_at "$module" HEAD)}
		edits="${edits}s|\\($(path_of "$module")\\) v[0-9][-.0-9a-z]*|\\1 $version|;"
	done
	for file in $(pin_files); do
		text=$(sed "$edits" "$file")
		printf '%s\n' "$text" >"$file"
	done
)
