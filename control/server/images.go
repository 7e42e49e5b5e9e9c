package server

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/zero/zero/control/commands"
	"github.com/zero/zero/control/images"
	"github.com/zero/zero/control/record"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/control/throttle"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/spec"
)

func showImage(view state.View, tag *record.Tag) api.Image {
	image := state.Images.Get(view, tag.Digest)
	return api.Image{
		Name: tag.Name, Digest: tag.Digest, Architectures: image.Resolved.Architectures, SizeBytes: image.SizeBytes, PushedAt: tag.PushedAt,
	}
}

func (s *Server) listImages(c call, _ api.None) (list api.Images, err error) {
	view := s.Engine.View()
	list.Images, list.Page, err = pageOfTable(c, view, state.Tags.Rows, "", func(tag *record.Tag) api.Image { return showImage(view, tag) })
	return list, err
}

func (s *Server) pushImage(c call) error {
	query := c.query()
	name := query.name("name")
	if err := query.err(); err != nil {
		return err
	}
	liftWriteTimeout(c.w)
	if err := c.turn.Take(c.Context(), throttle.Transfer); err != nil {
		return err
	}
	imported, err := s.Images.Import(c.Context(), upload{c}, name)
	if err != nil {
		return err
	}
	records := make([]*record.Image, len(imported))
	for i, image := range imported {
		records[i] = &record.Image{SizeBytes: image.SizeBytes}
		records[i].Resolved, err = s.Images.Inspect(image.Digest)
		if err != nil {
			return err
		}
	}
	s.recording.Lock()
	defer s.recording.Unlock()
	for _, image := range records {
		if err := s.shareImage(image); err != nil {
			return err
		}
	}
	// Collect spares the blobs only while the request lasts, so a caller that has gone must not get its name recorded.
	var pushed api.Images
	_, err = s.update(c, func(tx *state.Tx) error {
		var names []string
		for i, image := range imported {
			commands.AddImage(tx, image.Name, *records[i])
			pushed.Images = append(pushed.Images, showImage(tx.View, state.Tags.Get(tx, image.Name)))
			c.audit.Name, names = cmp.Or(c.audit.Name, image.Name), append(names, image.Name+"@"+image.Digest)
		}
		c.addDetail(strings.Join(names, ", "))
		return c.Context().Err()
	})
	if err == nil {
		answer(c.w, api.PushImage.Status, pushed)
	}
	return err
}

// inspectPushed reads an image as this release does, which may be more than its record has. Each push gives it another record.
func (s *Server) inspectPushed(digest string) (spec.Resolved, error) {
	image := state.Images.Get(s.Engine.View(), digest)
	if known, ok := s.inspected.Load(image); ok {
		return known.(spec.Resolved), nil
	}
	resolved, err := s.Images.Inspect(digest)
	if err == nil && image != nil {
		s.inspected.Store(image, resolved)
	}
	return resolved, err
}

func (s *Server) deleteImage(c call, _ api.None) (api.None, error) {
	name, err := images.CanonicalName(c.URL.Query().Get("name"))
	if err != nil {
		return api.None{}, api.InvalidField("name", "image", err.Error())
	}
	_, err = s.update(c, func(tx *state.Tx) error { return commands.DeleteImage(tx, name) })
	if err == nil {
		s.CollectImages(c.Context())
	}
	return api.None{}, err
}

// CollectImages removes the pushed images that nothing needs: first their records, then their blobs.
func (s *Server) CollectImages(ctx context.Context) {
	s.recording.Lock()
	defer s.recording.Unlock()
	if s.backups.Load() > 0 {
		return
	}
	s.inspected.Clear()
	view, err := s.Engine.Update(ctx, func(tx *state.Tx) error {
		commands.SweepImages(tx)
		return nil
	})
	var kept []string
	blobs := map[string]bool{}
	for digest, image := range state.Images.All(view) {
		kept = append(kept, digest)
		for _, blob := range image.Blobs {
			blobs[blob] = true
		}
	}
	if err == nil && s.Shared {
		err = s.Store.SweepBlobs(blobs)
	}
	if err == nil {
		err = s.Images.Collect(func() []string { return kept })
	}
	if err != nil && ctx.Err() == nil {
		slog.Warn("control cannot remove unused images", "error", err)
	}
}

func (s *Server) registry(images http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if _, err := s.Hub.Identify(r); err != nil {
			return api.Errorf(api.Forbidden, "%v", err)
		}
		liftWriteTimeout(w)
		images.ServeHTTP(w, r)
		return nil
	}
}

// shareImage lists a pushed image's blobs in its record, and puts them where the standbys find them.
func (s *Server) shareImage(image *record.Image) (err error) {
	image.Blobs, err = s.Images.Blobs(image.Resolved.Digest)
	if err != nil || !s.Shared {
		return err
	}
	for _, blob := range image.Blobs {
		if err := s.Images.Read(blob, func(content io.Reader, _ int64) error { return s.Store.PutBlob(blob, content) }); err != nil {
			return api.Errorf(api.Unavailable, "control cannot store the image: %v; check its database, then push again", err)
		}
	}
	return nil
}

// fetchImage gets the blobs of an image that was pushed to another control process.
func (s *Server) fetchImage(root string) error {
	image := state.Images.Get(s.Engine.View(), root)
	if !s.Shared || image == nil {
		return nil
	}
	return s.Images.Fetch(image.Blobs, s.Store.ReadBlob)
}
