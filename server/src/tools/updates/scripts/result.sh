# shellcheck shell=sh disable=SC2154
# Waits for the run named $1 to end, and $2 seconds more, and prints how it went. $3 is the kind of guest.
# It changes nothing, so it can be run again after a lost connection.
run=$runs/$1
for _ in $(seq 300); do
  if [ ! -d "$run" ] || [ -e "$run/began" ] || [ -e "$run/busy" ]; then break; fi
  sleep 0.1
done

part manager
echo "$manager"
part result
if [ -e "$run/busy" ]; then
  echo busy
  exit 0
elif [ -e "$run/began" ]; then
  flock "$lock" true
  cat "$run/code" 2>/dev/null || echo lost
  part log
  tail -n 20 "$log"
  echo
  sleep "$2"
else
  echo absent
fi
print_state "$3"
