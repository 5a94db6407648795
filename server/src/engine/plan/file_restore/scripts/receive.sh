# shellcheck shell=sh
# Receives a file in a private folder, and gives it a name that no file has.
#   begin FOLDER          makes the private folder in FOLDER, and prints it
#   append PRIVATE SIZE   adds stdin to the file, which must then have SIZE bytes
#   finish PRIVATE NAME MTIME OWNER MODE MODEL   prints the name, owner and mode that the file got
#   discard PRIVATE
fail() {
  echo "$1" >&2
  exit 1
}

umask 022
case $1 in
begin)
  mkdir -p "$2/" && mktemp -d "$2/.proxmox-mcp.XXXXXX"
  exit
  ;;
discard)
  rm -rf "$2"
  exit
  ;;
esac

# Whoever owns the folder above could have put a link or a folder of their own in the place of ours.
cd -P "$2" || exit
here=$(pwd)
# shellcheck disable=SC3067 # dash, bash and BusyBox all have -O.
if [ ! -O . ] || [ "${here##*/}" != "${2##*/}" ]; then fail "its temporary folder has been replaced"; fi

if [ "$1" = append ]; then
  cat >>content || exit
  [ "$(stat -c %s content)" = "$3" ] || fail "only part of the content arrived"
  exit 0
fi

chmod 600 content
if [ -n "$5" ]; then
  # This carries over access lists and security labels. BusyBox's cp has no such option.
  cp -aL --attributes-only "$7" content 2>/dev/null
  if chown "$5" content; then chmod "$6" content; else chmod 600 content; fi
fi
touch -d "@$4" content 2>/dev/null
sync content 2>/dev/null
owner=$(stat -c %u:%g content)
mode=$(stat -c %a content)

for number in $(seq 99); do
  name=$3
  if [ "$number" != 1 ]; then name=$3-$number; fi
  # A new link fails if the name is taken. Some file systems have no links, and there mv has to refuse.
  if ln -T content "../$name" 2>/dev/null; then
    rm -f content
  elif [ ! -e "../$name" ] && [ ! -L "../$name" ]; then
    mv -nT content "../$name"
  fi
  if [ ! -e content ]; then
    cd / && rm -rf "$2"
    printf '%s\0%s\0%s' "$name" "$owner" "$mode"
    exit 0
  fi
done
fail "no free name was found for it"
