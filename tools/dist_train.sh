#!/usr/bin/env bash
usage="usage: dist_train.sh CONFIG PROCESSES [FLAGS]"
exec "$(dirname "$0")/dist_launch.sh" "${2:?$usage}" train "$1" "${@:3}"
