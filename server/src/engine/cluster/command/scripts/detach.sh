# shellcheck shell=sh
# Runs "$@" in a session of its own, so that stopping it cannot hit lxc-attach or the guest agent.
# setsid would fork and return at once if it led a process group; a subshell never does.
# This shell's own stderr is dropped because it would report "Killed".
cd 2>/dev/null || :
exec 3>&2 2>/dev/null
(exec setsid "$@" 2>&3 3>&-)
exit $?
