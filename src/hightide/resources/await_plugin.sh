# Runs before a job's container. On a new node, the job's pod can start before the NCCL plug-in is installed.

plugin=/usr/local/nvidia/lib64/libnccl-net.so
if [ ! -e $plugin ]; then
  echo "Waiting for the NCCL plug-in to be installed on this node"
  for _ in {1..120}; do
    [ -e $plugin ] && break
    sleep 5
  done
  # The installer copies other files after this one.
  sleep 10
  [ -e $plugin ] || echo "After 10 minutes there is no $plugin. The job starts without it."
fi

# gIB's settings depend on its release. NCCL reads this file for those that the job's variables leave unset.
settings=/usr/local/gib/scripts/set_nccl_env.sh
if [ -e $settings ]; then
  (source $settings >&2; env) | grep ^NCCL_ >/etc/hightide-nccl/nccl.conf
fi
exit 0
