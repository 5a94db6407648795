# shellcheck shell=sh disable=SC2154
# Refreshes the package lists, and prints what is pending and how the guest is now. $1 is the kind of guest.
part manager
echo "$manager"
[ "$manager" != none ] || exit 0
[ "$(whoami)" = root ] || fail "only root can upgrade packages: log in as root, or use PROXMOX_EXEC_BACKEND=guest-agent"
has flock || fail "the guest lacks flock, which keeps two upgrades apart; install util-linux"
if [ -e "$lock" ]; then
  flock -n "$lock" true || fail "an earlier upgrade still runs; its log is $log"
fi

# A repository that cannot be reached must fail, or the guest would pass for up to date.
part pending
case $manager in
apt)
  apt-get --option=APT::Update::Error-Mode=any update >/dev/null && apt-get --simulate dist-upgrade
  ;;
dnf)
  dnf --quiet --assumeyes --refresh --setopt='*.skip_if_unavailable=False' \
    repoquery --upgrades --latest-limit=1 --queryformat '%{name} %{evr}\n'
  ;;
zypper)
  zypper --non-interactive refresh >&2 && zypper --non-interactive --no-refresh --quiet list-updates
  ;;
pacman)
  # New lists without an upgrade would make the next `pacman -S` a partial upgrade, so they go to a folder of their own.
  lists=$(mktemp -d) || exit
  trap 'rm -rf "$lists"' EXIT
  chmod 755 "$lists"
  ln -s "$(pacman-conf DBPath)/local" "$lists/local"
  pacman --sync --refresh --dbpath "$lists" --logfile /dev/null >&2 &&
    pacman --sync --sysupgrade --noconfirm --print-format '%n %v' --dbpath "$lists" --logfile /dev/null
  ;;
apk)
  apk update >&2 && apk upgrade --simulate
  ;;
esac || fail "$manager could not tell which upgrades are pending"
print_state "$1"
