# Arguments are fio's. MOUNT and FOLDER come from the environment, so no name is ever read as code.
set -eu
if ! command -v fio >/dev/null; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends fio >/dev/null
fi
folder="$MOUNT/$FOLDER"
report="${TMPDIR:-/tmp}/$FOLDER.json"
trap 'cd /; rm -rf "$folder" "$report"' EXIT
trap 'exit 143' TERM
rm -rf "$folder"
mkdir "$folder"
cd "$folder"
fio --output-format=json --output="$report" "$@" &
wait $! || { grep -v '^[ {}]' "$report"; exit 1; }
printf 'HIGHTIDE_RESULT '
sed -n '/^{/,$p' "$report" | tr -d ' \n'
echo
