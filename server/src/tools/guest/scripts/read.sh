# shellcheck shell=sh
# Prints the size of the file $1 on a line, then at most $3 bytes from byte number $2.
stat -L -c %s "$1" || exit
if [ ! -f "$1" ]; then
  echo "it is not a regular file" >&2
  exit 1
fi
tail -c "+$2" "$1" | head -c "$3"
