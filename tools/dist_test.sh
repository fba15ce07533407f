#!/usr/bin/env bash
usage="usage: dist_test.sh CONFIG CHECKPOINT PROCESSES [FLAGS]"
exec "$(dirname "$0")/dist_launch.sh" "${3:?$usage}" test "$1" "$2" "${@:4}"
