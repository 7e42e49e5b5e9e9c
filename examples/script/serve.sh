#!/bin/sh
# A unit that serves one caller after another, by the contract's files alone.
set -eu
cd "$ZAROZ_DIR"
trap 'exit 0' TERM

touch signals/ready
served=null
while :; do
	allocation=$(cat allocation.json)
	# A release by file has no answer, so the allocation just served may still be there.
	if [ "$allocation" = null ] || [ "$allocation" = "$served" ]; then
		sleep 0.1
		continue
	fi
	printf 'serving %s\n' "$(cat user-data.json)"
	served=$allocation
	printf '%s' "$served" >signals/release
done
