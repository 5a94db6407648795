# shellcheck shell=sh
# Applies the action $2, if given, to the systemd unit $1, then prints the unit's state.
if [ ! -d /run/systemd/system ]; then
  echo "this guest does not run systemd; use proxmox_exec with its own service manager" >&2
  exit 1
fi
if [ -n "$2" ]; then systemctl --no-ask-password "$2" -- "$1" || exit; fi
systemctl show --property=Id,LoadState,ActiveState,SubState,UnitFileState,Description -- "$1"
