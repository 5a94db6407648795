# shellcheck shell=sh
# Prints "MODE SIZE MTIME ./NAME/" for each entry of the folder $1: no name holds a slash.
# Entries that vanish meanwhile are reported on stderr and do not fail the listing.
fail() {
  echo "$1" >&2
  exit 1
}

stat -L "$1" >/dev/null || exit
[ -d "$1" ] || fail "it is not a directory"
[ -r "$1" ] || fail "permission denied"
cd -P "$1" || exit
find . -mindepth 1 -maxdepth 1 -exec stat -c '%f %s %Y %n/' {} +
[ $? -le 1 ]
