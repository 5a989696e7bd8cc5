# PID 1 of a job's container. It runs its arguments, and passes SIGTERM on to the program behind any shells.

# Print process $1 if it handles SIGTERM. Its children, such as data loaders, are then its own to stop, unless it is a
# shell, which holds a signal back while it waits. The rest, such as tee, get none, as they must outlive the program.
handlers() {
  name= caught=
  while read -r key value; do
    case $key in Name:) name=$value ;; SigCgt:) caught=$value && break ;; esac
  done <"/proc/$1/status"
  case $caught in *[4567cdef]???)
    echo "$1"
    case $name in sh | ash | bash | dash | zsh | *.sh) ;; *) return ;; esac
  esac
  for status in /proc/[0-9]*/status; do
    parent=
    while read -r key value; do
      case $key in Pid:) pid=$value ;; PPid:) parent=$value && break ;; esac
    done <"$status"
    [ "$parent" != "$1" ] || handlers "$pid"
  done
}

stop() {
  trap '' TERM
  saving=$(handlers $! 2>/dev/null)
  saving=${saving:-$!}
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
