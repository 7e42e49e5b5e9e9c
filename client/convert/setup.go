package convert

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const setupHead = `#!/bin/sh
# Stores what the specs beside it need. Run it before the first "zero apply".
set -eu
# It stays in the folder where it is run, since zero may find its config there.
here=$(dirname -- "$0")

`

// An archive goes through a file, since a pipe would hide that tar could not read everything.
const importFunction = `
status=0
# import_folder VOLUME FOLDER SIZE_MIB leaves a volume that exists alone.
import_folder() {
	if answer=$(zero volume list "$1" --json -n %[1]s 2>&1); then
		if zero volume history "$1" --json -n %[1]s | grep -q '"import"'; then
			echo "The volume $1 has been imported, and keeps its data."
		else
			printf '%%s\n' "The volume $1 was made before this script ran, so $2 has not been copied into it." \
				"To replace its data, delete it and run this again. To keep its data, remove its line from this script." >&2
			status=1
		fi
		return
	fi
	case $answer in
	*'"not_found"'*) ;;
	*) printf 'Cannot tell whether the volume %%s exists: %%s\n' "$1" "$answer" >&2; exit 1 ;;
	esac
	archive=$(mktemp)
	trap 'rm -f "$archive"' EXIT
	tar -C "$2" -cf "$archive" .
	zero volume import "$1" "$archive" --size-mib "$3" --confirm "$1" -n %[1]s
	rm "$archive"
}
`

// setupScript quotes only folders, since names are DNS labels.
func (s *Stack) setupScript() string {
	var script strings.Builder
	script.WriteString(setupHead)
	fmt.Fprintf(&script, "zero secret list -n %[1]s >/dev/null 2>&1 || zero namespace create %[1]s\n", s.Namespace)
	for _, name := range slices.Sorted(maps.Keys(s.Secrets)) {
		fmt.Fprintf(&script, "zero secret set %s --if-absent --file \"$here\"/%s/%[1]s -n %[3]s\n", name, SecretsDir, s.Namespace)
	}
	if len(s.Imports) > 0 {
		fmt.Fprintf(&script, importFunction, s.Namespace)
	}
	for _, folder := range s.Imports {
		fmt.Fprintf(&script, "import_folder %s %s %d\n", folder.Volume, ShellQuote(folder.Dir), folder.SizeMiB)
	}
	if len(s.Imports) > 0 {
		script.WriteString("exit $status\n")
	}
	return script.String()
}

// ShellQuote gives text as one word of a shell.
func ShellQuote(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
