# shellcheck shell=sh
# Prints five parts about the path $1, with a NUL between them: where it leads, the owner and mode of the file there,
# the room in its folder, the names of the disks, and the mounts.

# Splits the path $1 into the part that exists and the rest.
split_path() {
  known=$1
  rest=
  while [ -n "$known" ] && [ ! -e "$known" ] && [ ! -L "$known" ]; do
    rest=/${known##*/}$rest
    known=${known%/*}
  done
}

split_path "$1"
readlink -fn "${known:-/}" || printf %s "$known"
printf '%s\0' "$rest"
if [ -f "$1" ]; then stat -L -c %u:%g:%a "$1"; fi
printf '\0'
split_path "${1%/*}"
df -Pk "${known:-/}"
printf '\0'
for link in /dev/disk/by-id/*drive-*; do
  printf '%s %s\n' "$link" "$(readlink "$link")"
done
printf '\0'
cat /proc/self/mountinfo
exit 0
