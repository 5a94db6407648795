# shellcheck shell=sh disable=SC2034
# Stands before each of the other scripts but upgrade.sh. What they print is divided into parts, which report.rs reads.
export LC_ALL=C
runs=/run/proxmox-mcp-update
lock=$runs/lock
log=/var/log/proxmox-mcp-update.log

part() { echo "proxmox-mcp:part $1"; }
has() { command -v "$1" >/dev/null; }
fail() {
  echo "$1" >&2
  exit 1
}

# openSUSE has an apt-get that only calls zypper, and may have dnf too.
if has apt-get && has dpkg-query; then
  manager=apt
elif has zypper; then
  manager=zypper
elif has dnf; then
  manager=dnf
elif has pacman; then
  manager=pacman
elif has apk; then
  manager=apk
else
  manager=none
fi

# $1 is "qemu" in a VM. A container runs its node's kernel.
print_state() {
  part installed
  case $manager in
  apt) dpkg-query --show --showformat='${binary:Package} ${Version} ${db:Status-Abbrev}\n' ;;
  dnf|zypper) rpm --query --all --queryformat '%{NAME} %{EVR}\n' ;;
  pacman) pacman --query ;;
  apk) apk info -v ;;
  esac || fail "the installed packages could not be listed"

  if [ -d /run/systemd/system ]; then
    part systemd
    # A service that crashes and is restarted again and again may never count as failed.
    systemctl list-units --type=service --state=failed,auto-restart --plain --no-legend --full ||
      fail "systemctl could not list the services"
  elif has rc-status; then
    part openrc
    # Its exit code also tells of crashed services, so only an empty answer shows a failure.
    services=$(rc-status --all --nocolor)
    [ -n "$services" ] || fail "rc-status could not list the services"
    echo "$services"
  fi

  part reboot-marks
  for mark in /run/reboot-required /run/reboot-needed; do
    if [ -e $mark ]; then echo $mark; fi
  done
  if [ "$1" = qemu ]; then
    part kernel
    uname -r
    for file in /boot/vmlinuz-* /lib/modules/*; do
      if [ -e "$file" ]; then echo "$file"; fi
    done
  fi
}
