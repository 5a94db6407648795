# shellcheck shell=sh
# The upgrade itself, which tells how far it has got by files in its folder.
# This text is put between single quotes, so it must hold none.
run=$1
manager=$2
exec 9>"$3"
if ! flock -n 9; then
  : >"$run/busy"
  exit 0
fi
: >"$run/began"

export LC_ALL=C
export DEBIAN_FRONTEND=noninteractive
export APT_LISTCHANGES_FRONTEND=none
export UCF_FORCE_CONFFOLD=1

# Only dpkg has to be told to keep an edited config file. The others put the new one beside it.
upgrade() {
  case $manager in
  apt)
    apt-get --yes --option=Dpkg::Use-Pty=0 --option=DPkg::Lock::Timeout=120 \
      --option=Dpkg::Options::=--force-confdef --option=Dpkg::Options::=--force-confold dist-upgrade
    ;;
  dnf) dnf --assumeyes upgrade ;;
  zypper)
    # The rolling releases of openSUSE support only a dist-upgrade.
    verb=update
    if grep -Eq "^ID=.?opensuse-(tumbleweed|slowroll)" /etc/os-release; then verb=dist-upgrade; fi
    env ZYPP_LOCK_TIMEOUT=120 zypper --non-interactive $verb
    ;;
  pacman) pacman --sync --refresh --sysupgrade --noconfirm --noprogressbar ;;
  apk) apk upgrade --wait 120 ;;
  esac
}

# A daemon that a package starts must not inherit the lock.
upgrade </dev/null >"$4" 2>&1 9>&-
echo $? >"$run/code"
