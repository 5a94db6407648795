# shellcheck shell=sh
# Runs the command line on stdin, which ends in $1 if it is whole, with bash where there is one.
received=$(cat)
if [ "${received%"$1"}" = "$received" ]; then
  echo "only part of the command arrived, so it was not run" >&2
  exit 125
fi
# Under sshd, bash would read ~/.bashrc a second time, and what that prints would pass for output.
if command -v bash >/dev/null; then exec bash --norc -c -- "${received%"$1"}"; fi
exec sh -c -- "${received%"$1"}"
