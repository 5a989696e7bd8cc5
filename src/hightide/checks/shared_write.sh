# Two pods each write a file, and wait to read the other's.
set -eu
folder="$MOUNT/$FOLDER"
me=$JOB_COMPLETION_INDEX
[ "$me" = 0 ] && other=1 || other=0

await() {
  for _ in `seq "$TRIES"`; do
    # Listing the folder makes NFS forget that the file was absent.
    ls "$folder" >/dev/null
    grep -qx "$2" "$folder/$1" 2>/dev/null && return
    sleep 0.25
  done
  echo "pod $me did not see what pod $other wrote"
  rm -rf "$folder"
  exit 1
}

mkdir -p "$folder"
echo "from $me" >"$folder/$me"
await "$other" "from $other"
if [ "$me" = 1 ]; then
  echo seen >"$folder/seen"
else
  await seen seen
  rm -rf "$folder"
fi
