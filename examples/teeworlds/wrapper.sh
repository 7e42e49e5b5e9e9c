#!/bin/sh
# Runs Debian's teeworlds-server, which knows nothing of Zero, for one match. Its log says who
# comes and goes, and the match is over when a client leaves and no player remains.
set -eu
trap 'exit 0' TERM

steer() {
	players=' '
	while read -r line; do
		printf '%s\n' "$line"
		# Each pattern holds from the line's start, since players can chat anything.
		case ${line#*]} in
		'[server]: version '*)
			touch "$ZAROZ_DIR/signals/ready"
			;;
		'[server]: player has entered the game. ClientID='*)
			id=${line#*ClientID=}
			players="$players${id%% *} "
			touch "$ZAROZ_DIR/signals/busy"
			;;
		'[server]: client dropped. cid='*)
			id=${line#*cid=}
			players=$(printf '%s' "$players" | sed "s/ ${id%% *} / /")
			if [ "$players" = ' ' ]; then
				touch "$ZAROZ_DIR/signals/shutdown"
			fi
			;;
		esac
	done
}

# It needs a home that it can write to.
HOME=/tmp /usr/games/teeworlds-server "sv_name $ZAROZ_UNIT_KEY" 'sv_port 8303' 'sv_register 0' | steer &
wait
