# PID 1 of a job's container. It runs its arguments, and passes SIGTERM on to the program behind any shells.

# Print the first processes below $1 that handle SIGTERM. Their children, such as data loaders, are theirs to stop.
# Others, such as tee, get no signal, as they must outlive the program. A shell holds a signal back while it waits.
handlers() {
  for status in /proc/[0-9]*/status; do
    parent=
    { while read -r key value; do
      case $key in Name:) name=$value ;; Pid:) pid=$value ;; PPid:) parent=$value ;; SigCgt:) caught=$value ;; esac
    done <"$status"; } 2>/dev/null
    [ "$parent" = "$1" ] || continue
    case $caught in *[4567cdef]???)
      echo "$pid"
      case $name in sh | ash | bash | dash | zsh | *.sh) ;; *) continue ;; esac
    esac
    (handlers "$pid")
  done
}

stop() {
  trap '' TERM
  saving=$(handlers $$)
  kill -TERM $saving 2>/dev/null
  for pid in $saving; do
    while kill -0 "$pid" 2>/dev/null; do sleep 1; done
  done
  # A program that was stopped has not finished, whatever its own status.
  exit 143
}

trap stop TERM
"$@" &
wait $!
