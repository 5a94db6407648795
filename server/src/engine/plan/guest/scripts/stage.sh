# shellcheck shell=sh
# Appends stdin to the file $1, or to a new private one, and prints the file's name.
file=${1:-$(mktemp)}
cat >>"$file" && printf %s "$file"
