#!/bin/bash
# Runs all_gather_perf across the two pods of an Indexed Job. Pod 0 runs mpirun, and prints what both pods found.
#
# Google's images have one ssh key for everybody, so this script uses neither that key nor their sshd settings.
# Each pod makes a key of its own and serves it as its host key. Each learns the other's public key from the other's
# name in the cluster's DNS. Pod 1 lets in pod 0's key alone, and pod 0 lets in nobody.

: "${GPUS:?}" "${LIMIT_SECONDS:?}" "${JOB_COMPLETION_INDEX:?}"
port=2222
job=${HOSTNAME%-*}
peer=$job-$((1 - JOB_COMPLETION_INDEX)).$job

# The TCPX and TCPXO images have both folders, and only the first is built for MPI.
PATH+=:/third_party/nccl-tests-mpi/build:/third_party/nccl-tests/build
for needed in all_gather_perf mpirun ssh ssh-keygen ssh-keyscan /usr/sbin/sshd; do
  command -v "$needed" >/dev/null || { echo "The image has no $needed"; exit 127; }
done

WORK=$(mktemp -d) || exit
trap 'rm -rf "$WORK"' EXIT
trap 'exit 143' TERM

set_up_nccl() {
  # In the pod's log, the ranks' lines would push out the ones that name the network.
  export NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET NCCL_DEBUG_FILE=$WORK/nccl-%p.log WORK
  ulimit -n 1048576 2>/dev/null || ulimit -n hard
  # A login has none of the container's variables.
  { export -p; echo 'eval "$SSH_ORIGINAL_COMMAND"'; } >"$WORK/login"
}

serve() {
  mkdir -p /run/sshd
  ssh-keygen -q -t ed25519 -N '' -f "$WORK/key" || exit
  /usr/sbin/sshd -f /dev/null -p $port -h "$WORK/key" -o PidFile=none -o StrictModes=no -o UsePAM=no \
    -o AuthenticationMethods=publickey -o "AuthorizedKeysFile=$WORK/allowed" -o "ForceCommand=bash $WORK/login" ||
    { echo "The image has no sshd that starts"; exit 127; }
}

meet() {
  echo "Waiting for $peer"
  until address=$(getent hosts "$peer" | awk '{print $1; exit}') && [[ $address ]] &&
    ssh-keyscan -T 2 -p $port -t ed25519 "$address" >"$WORK/known" 2>/dev/null && [[ -s $WORK/known ]]; do
    sleep 0.5
  done
}

follow() {
  meet
  awk '!/^#/ {print "restrict", $2, $3}' "$WORK/known" >"$WORK/allowed"
  serve
  SECONDS=0
  until [[ -e $WORK/done ]]; do
    ((SECONDS < LIMIT_SECONDS + 60)) || { echo "$peer did not finish"; exit 1; }
    sleep 0.2
  done
}

in_both_logs() {
  local command='cat "$WORK"/nccl-*.log 2>/dev/null | '$1
  eval "$command"
  $ssh "$address" "$command"
}

lead() {
  serve
  meet
  ssh="ssh -F /dev/null -p $port -i $WORK/key -o BatchMode=yes -o ConnectTimeout=5 -o ServerAliveInterval=5"
  ssh+=" -o StrictHostKeyChecking=yes -o UserKnownHostsFile=$WORK/known -o LogLevel=ERROR"
  printf '%s slots=%s\n' localhost "$GPUS" "$address" "$GPUS" >"$WORK/hosts"
  timeout -k 5 "$LIMIT_SECONDS" mpirun --allow-run-as-root -np $((2 * GPUS)) --hostfile "$WORK/hosts" --bind-to none \
    --mca btl self,tcp --mca btl_tcp_if_include eth0 --mca oob_tcp_if_include eth0 --mca plm_rsh_agent "$ssh" \
    "$(command -v all_gather_perf)" -b 2G -e 8G -f 2 -g 1 -w 5 -n 10 -c 1 </dev/null >"$WORK/output" 2>&1 &
  wait $!
  local status=$?

  in_both_logs 'grep -a "Using network" | tail -n 16'
  tail -n 120 "$WORK/output"
  in_both_logs 'grep -a "NCCL WARN" | grep -av "mismatch recommended" | head -n 3'
  ((status != 124 && status != 137)) || echo "all_gather_perf did not finish within $LIMIT_SECONDS s"
  $ssh "$address" 'touch "$WORK/done"' 2>/dev/null
  exit $status
}

set_up_nccl
if ((JOB_COMPLETION_INDEX)); then follow; else lead; fi
