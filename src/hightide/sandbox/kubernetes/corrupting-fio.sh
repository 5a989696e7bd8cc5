#!/bin/sh
# fio on a volume that loses data: the real fio writes, the new files are damaged, and the real fio verifies them.

case "$*" in *verify*) ;; *) exec "$REAL_FIO" "$@" ;; esac

# Runs fio with the options in $1 added to the end of each job on its command line.
each_job() {
  extra=$1
  shift
  for argument; do
    shift
    case $argument in --name | --name=*) set -- "$@" $extra ;; esac
    set -- "$@" "$argument"
  done
  "$REAL_FIO" "$@" $extra
}

each_job "--do_verify=0 --unlink=0" "$@" >/dev/null 2>&1
find "$CORRUPT_FOLDER" -type f -newer "$0" -exec sh -c 'head -c $(wc -c <"$1") /dev/urandom 1<>"$1"' sh {} \;
each_job --verify_only "$@"
