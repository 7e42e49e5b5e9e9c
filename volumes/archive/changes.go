package archive

// A stream of changes keeps a directory on another node the same as a volume, while that is in use. It is a tar archive in which a name
// may come again. A link, FIFO or whiteout is as in any archive. A directory's entry makes it, or sets its owner, rights and time.
// Each other entry has a PAX record that names its action. The link's protocol is the version of this format.
const (
	actionRecord = "ZERO.action"
	// lengthRecord is the length of the file that actionWrite leaves.
	lengthRecord = "ZERO.length"

	// actionWrite makes or changes a regular file. Its body is runs, each a big-endian offset and length of 8 bytes, and that many bytes.
	actionWrite = "write"
	// actionRemove removes a name, with all beneath it.
	actionRemove = "remove"
	// actionCheckpoint has the receiver put on its disk all that came before, and actionCaughtUp also says that little is left.
	actionCheckpoint = "checkpoint"
	actionCaughtUp   = "caught-up"
	// These end the stream. The second means that the directory itself has no owner yet.
	actionEnd        = "end"
	actionEndUnowned = "end-unowned"

	runHeaderBytes = 16
	// maxRunBytes bounds a run, and so the receiver's memory.
	maxRunBytes = 1 << 20
)
