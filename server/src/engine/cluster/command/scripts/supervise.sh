# shellcheck shell=sh
# Runs a command for at most $1 seconds, then stops this whole session and so exits by SIGKILL.
# $2 is printed on both streams first: what precedes it came from the login or from pct.
limit=$1
echo "$2"
echo "$2" >&2
shift 2
exec 3<&0 4>&1 5>&2 2>/dev/null
trap : TERM

# Programs such as timeout(1) move to another process group of the session.
signal_session() {
  for stat in /proc/[0-9]*/stat; do
    read -r fields <"$stat" || continue
    # shellcheck disable=SC2086 # Split into state, parent, group, session.
    set -- "$1" ${fields##*) }
    if [ "$5" = $$ ] && [ "$4" != $$ ]; then kill "-$1" "-$4"; fi
  done
  kill "-$1" 0
}

# Relaying the output keeps the timer going while a background child still holds it open.
relay() {
  trap '' TERM
  exec cat
}

{
  sleep "$limit" &
  echo $!
  wait $! || exit
  trap '' TERM
  signal_session TERM
  sleep 1
  signal_session KILL
} | {
  read -r timer
  code=$({ { {
    (exec "$@" <&3 2>&1 >&6 3<&- 4>&- 5>&- 6>&- 7>&-)
    echo $? >&7
  } | relay >&5; } 6>&1 | relay >&4; } 7>&1)
  kill -KILL "$timer"
  exit "$code"
}
