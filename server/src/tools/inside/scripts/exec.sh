# Runs the command line $1, with bash where there is one.
if command -v bash >/dev/null; then exec bash -c -- "$1"; fi
exec sh -c -- "$1"
