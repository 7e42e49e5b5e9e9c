package api

import "time"

// The limits of the calls on files.
const (
	MaxPathBytes   = 4096
	MaxFileEntries = 10000
	MaxListDepth   = 64
)

// FileContent is a body of a file's bytes.
type FileContent struct{}

// FileType is what a path names.
type FileType string

// The types of file.
const (
	TypeFile   FileType = "file"
	TypeFolder FileType = "folder"
	TypeLink   FileType = "link"  // a symbolic link
	TypeOther  FileType = "other" // a device, a socket or a FIFO
)

// FileEntry describes a file in a container. A link is described itself, and not followed.
type FileEntry struct {
	Name string `json:"name"`
	// Path is absolute.
	Path string `json:"path"`
	// EscapedPath is set if the path is not UTF-8, so that name and path have U+FFFD. It is the real bytes, percent-encoded for a query.
	EscapedPath string   `json:"escaped_path,omitzero"`
	Type        FileType `json:"type"`
	Size        int64    `json:"size"`
	// Mode is the permission bits as four octal digits, such as 0644.
	Mode string `json:"mode"`
	UID  int    `json:"uid"`
	GID  int    `json:"gid"`
	// Owner is the name that the container has for the uid, or else that number. So is group for the gid.
	Owner      string    `json:"owner"`
	Group      string    `json:"group"`
	ModifiedAt time.Time `json:"modified_at"`
	// LinkTarget is a link's text.
	LinkTarget string `json:"link_target,omitzero"`
	// TargetType is what a link leads to. It is left out if that is nothing.
	TargetType FileType `json:"target_type,omitzero"`
	// Unreadable marks a folder that the user may not list. A list has none of its content.
	Unreadable bool `json:"unreadable,omitzero"`
}

// FileEntries lists a folder by name, each folder before its content.
type FileEntries struct {
	Entries []FileEntry `json:"entries"`
	// Truncated means that there are more than these 10,000.
	Truncated bool `json:"truncated,omitzero"`
}

const filesPath = unitPath + "/files"

func fileParameters(more ...Parameter) []Parameter {
	return append([]Parameter{
		{"path", "The path in the container. It may be relative to the working folder, or start with ~ for the user's home."},
		container,
		{"user", "Whose rights the call has: a name or a number, with an optional :GROUP. Default: the container's user."},
	}, more...)
}

// The routes of a container's files.
var (
	ReadFile  = route[None, FileContent]("readFile", get, filesPath, 200, "Read a file.", fileParameters()...)
	WriteFile = route[FileContent, FileEntry]("writeFile", put, filesPath, 200,
		"Create or replace a file, whole or not at all, with any missing folders above it.",
		fileParameters(Parameter{"mode", "The permission bits, in octal. Default: those that the file has, or 0644."})...)
	RemoveFile = route[None, None]("removeFile", del, filesPath, 204, "Remove a file, a link or an empty folder.",
		fileParameters(Parameter{"recursive", "If true, remove a folder with all that it holds."})...)
	StatFile = route[None, FileEntry]("statFile", get, filesPath+"/entry", 200,
		"Describe a file, a link or a folder.", fileParameters()...)
	ListFiles = route[None, FileEntries]("listFiles", get, filesPath+"/entries", 200, "List a folder.",
		fileParameters(Parameter{"depth", "How many levels to list. Default: 1."})...)
	MakeFolder = route[None, FileEntry]("makeFolder", post, filesPath+"/folder", 201,
		"Create a folder that does not exist, with any missing ones above it.",
		fileParameters(Parameter{"mode", "The permission bits, in octal. Default: 0755."})...)
	MoveFile = route[None, FileEntry]("moveFile", post, filesPath+"/move", 200, "Rename a file or a folder within its filesystem.",
		fileParameters(Parameter{"to", "The new path. Missing folders above it are created."})...)
	ReadArchive = route[None, Archive]("readArchive", get, filesPath+"/archive", 200, "Read a folder's content as a tar file.",
		fileParameters()...)
	WriteArchive = route[Archive, None]("writeArchive", put, filesPath+"/archive", 204,
		"Unpack a tar file into a folder, which is created if it is missing.", fileParameters()...)
)
