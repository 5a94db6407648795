# shellcheck shell=sh
# Runs "$@" after decoding each argument's backslash escapes. The x guards trailing newlines.
for word; do
  shift
  word=$(printf '%bx' "$word")
  set -- "$@" "${word%x}"
done
exec "$@"
