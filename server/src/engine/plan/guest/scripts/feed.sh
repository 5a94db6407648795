# shellcheck shell=sh
# Runs a command with the staged file $1 as its stdin, and removes the file.
exec <"$1"
rm -f "$1"
shift
exec "$@"
