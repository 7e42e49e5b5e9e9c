package server

import (
	"log/slog"
	"net/http"

	"github.com/zero/zero/control/backup"
	"github.com/zero/zero/control/restore"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

// maxBackups leaves most of the store's connections to other readers.
const maxBackups = 2

func (s *Server) getRestore(call, api.None) (api.RestoreReview, error) {
	return restore.Review(s.Engine.View()), nil
}

func (s *Server) confirmRestore(c call, in api.RestoreConfirmation) (confirmed api.RestoreReview, err error) {
	_, err = s.update(c, func(tx *state.Tx) (err error) {
		confirmed, err = restore.Confirm(tx, in.Digest)
		return err
	})
	return confirmed, err
}

// holdImages counts a backup as under way, once any removal of images has finished. It gives the count.
func (s *Server) holdImages() int32 {
	s.recording.Lock()
	defer s.recording.Unlock()
	return s.backups.Add(1)
}

func (s *Server) createBackup(c call) error {
	running := s.holdImages()
	defer s.backups.Add(-1)
	if running > maxBackups {
		return api.Errorf(api.Unavailable, "%d backups are under way; wait for one to finish", maxBackups)
	}
	s.record(c)
	c.w.Header().Set("Content-Type", "application/x-tar")
	if err := backup.Write(download{c}, s.Store.Reader, s.Images, s.Vault, false); err != nil {
		slog.Warn("a backup was cut short", "error", err)
		panic(http.ErrAbortHandler) // so that the caller cannot take what it has for the whole
	}
	return nil
}
