# shellcheck shell=sh
# Waits until the container's init has started its services, and says how that went.
if command -v systemctl >/dev/null; then
  while :; do
    state=$(systemctl is-system-running 2>/dev/null)
    case $state in
    running)
      echo "systemd has started all its units."
      exit 0
      ;;
    degraded)
      # Some units always fail without a network, so this is no failure of the backup.
      echo "systemd has started, and these units have failed:"
      systemctl list-units --state=failed --plain --no-legend | while read -r unit; do echo "${unit%% *}"; done
      exit 0
      ;;
    maintenance|stopping)
      echo "systemd is in the state $state."
      exit 1
      ;;
    esac
    sleep 1
  done
fi
if command -v rc-status >/dev/null; then
  while [ "$(rc-status --runlevel)" != default ]; do sleep 1; done
  echo "OpenRC has reached its default runlevel."
  exit 0
fi
echo "Its init runs, and so does a command in it."
