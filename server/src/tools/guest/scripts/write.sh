# shellcheck shell=sh
# Replaces the file $1 with the $2 bytes on stdin, all at once or not at all.
fail() {
  echo "$1" >&2
  exit 1
}

# Renaming over a link would replace the link. The x guards trailing newlines.
target=$1
for _ in $(seq 40); do
  [ -L "$target" ] || break
  link=$(readlink -n "$target" && echo x) || exit
  case $link in
  /*) target=${link%x} ;;
  *) target=${target%/*}/${link%x} ;;
  esac
done
if [ -L "$target" ]; then fail "its links form a loop"; fi
if [ -e "$target" ] && [ ! -f "$target" ]; then fail "it is not a regular file"; fi

# Emptying in place needs no free space, and frees it even while a program has the file open.
# It would also empty the file's other hard links.
if [ "$2" = 0 ] && [ -f "$target" ] && [ "$(stat -c %h "$target")" = 1 ]; then
  if true 2>/dev/null >"$target"; then exit 0; fi
fi

umask 022
mkdir -p "${target%/*}/" || exit
new=$(mktemp "${target%/*}/.proxmox-mcp.XXXXXX") || exit
trap 'rm -f "$new"' EXIT
trap 'exit 1' HUP PIPE TERM

# This carries over what stat cannot: access lists and security labels. BusyBox's cp has no such option.
if [ -e "$target" ]; then cp -a --attributes-only "$target" "$new" 2>/dev/null; fi
cat >"$new" || exit
[ "$(stat -c %s "$new")" = "$2" ] || fail "only part of the content arrived"
if [ -e "$target" ]; then
  chown "$(stat -c %u:%g "$target")" "$new" && chmod "$(stat -c %a "$target")" "$new" || exit
else
  chmod 644 "$new" || exit
fi
sync "$new" 2>/dev/null
mv -f "$new" "$target"
