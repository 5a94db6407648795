# shellcheck shell=sh
# Describes what the path $1 leads to. A colon cannot be part of an account's name.
LC_ALL=C stat -L -c %F:%s:%U:%G:%a:%Y "$1"
