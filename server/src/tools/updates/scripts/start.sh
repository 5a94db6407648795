# shellcheck shell=sh disable=SC2154
# Starts the run named $1, and returns at once. $upgrade holds the text of upgrade.sh.
run=$runs/$1
mkdir -p "$runs" && mkdir "$run" && printf '%s\n' "$upgrade" >"$run/upgrade.sh" || exit
set -- /bin/sh "$run/upgrade.sh" "$run" "$manager" "$lock" "$log"

# The upgrade must outlive this connection, and also a restart of sshd or of the guest agent. Under systemd such a restart
# can kill the whole control group, so the upgrade gets a unit of its own. A package may start a daemon in that unit.
if [ -d /run/systemd/system ]; then
  systemd-run --quiet --description="proxmox-mcp upgrades the packages" --property=KillMode=process "$@" ||
    { rm -r "$run"; exit 1; }
else
  setsid "$@" </dev/null >/dev/null 2>&1 &
fi
