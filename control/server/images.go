package server

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"

	"github.com/zero/zero/control/images"
	"github.com/zero/zero/control/state"
	"github.com/zero/zero/schemas/api"
)

func showImage(cluster *state.State, name string) api.Image {
	tag := cluster.Tags[name]
	image := cluster.Images[tag.Digest]
	return api.Image{Name: name, Digest: tag.Digest, Architectures: image.Resolved.Architectures, SizeBytes: image.SizeBytes,
		PushedAt: tag.PushedAt}
}

func (s *Server) listImages(call, api.None) (api.Images, error) {
	return read(s, func(cluster *state.State) (api.Images, error) {
		return api.Images{Images: byName(cluster.Tags, func(tag state.Tag) api.Image { return showImage(cluster, tag.Name) })}, nil
	})
}

func (s *Server) pushImage(c call) error {
	liftWriteTimeout(c.w)
	imported, err := s.Images.Import(c.Context(), upload{c}, c.URL.Query().Get("name"))
	if err != nil {
		return err
	}
	records := make([]*state.Image, len(imported))
	for i, image := range imported {
		records[i] = &state.Image{SizeBytes: image.SizeBytes}
		records[i].Resolved, err = s.Images.Inspect(image.Digest)
		if err != nil {
			return err
		}
	}
	s.recording.Lock()
	defer s.recording.Unlock()
	for _, record := range records {
		if err := s.shareImage(record); err != nil {
			return err
		}
	}
	// Collect spares the blobs only while the request lasts, so a caller that has gone must not get its name recorded.
	pushed, err := write(s, c, func(cluster *state.State, at state.Moment) (list api.Images, _ error) {
		if err := c.Context().Err(); err != nil {
			return list, err
		}
		for i, image := range imported {
			cluster.AddImage(state.Tag{Name: image.Name, Digest: image.Digest, PushedAt: at.Now.UTC()}, records[i])
			list.Images = append(list.Images, showImage(cluster, image.Name))
		}
		return list, nil
	})
	if err == nil {
		answer(c.w, api.PushImage.Status, pushed)
	}
	return err
}

func (s *Server) deleteImage(c call, _ api.None) (api.None, error) {
	name, err := images.CanonicalName(c.URL.Query().Get("name"))
	if err != nil {
		return api.None{}, invalidField("name", "image", err.Error())
	}
	err = s.Engine.Write(c.Context(), func(cluster *state.State, _ state.Moment) error {
		if _, ok := cluster.Tags[name]; !ok {
			return api.Errorf(api.NotFound, "no pushed image is named %s; `zero image list` shows those there are", name)
		}
		cluster.RemoveTag(name)
		return nil
	})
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
	var kept []string
	blobs := map[string]bool{}
	err := s.Engine.Write(ctx, func(cluster *state.State, at state.Moment) error {
		cluster.SweepImages(at.Now)
		kept = slices.Collect(maps.Keys(cluster.Images))
		for _, image := range cluster.Images {
			for _, blob := range image.Blobs {
				blobs[blob] = true
			}
		}
		return nil
	})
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
		if _, err := s.hub.Identify(r); err != nil {
			return api.Errorf(api.Forbidden, "%v", err)
		}
		liftWriteTimeout(w)
		images.ServeHTTP(w, r)
		return nil
	}
}

// shareImage lists a pushed image's blobs in its record, and puts them where the standbys find them.
func (s *Server) shareImage(record *state.Image) (err error) {
	record.Blobs, err = s.Images.Blobs(record.Resolved.Digest)
	if err != nil || !s.Shared {
		return err
	}
	for _, blob := range record.Blobs {
		if err := s.Images.Read(blob, func(content io.Reader, _ int64) error { return s.Store.PutBlob(blob, content) }); err != nil {
			return api.Errorf(api.Unavailable, "control cannot store the image: %v; check its database, then push again", err)
		}
	}
	return nil
}

// fetchImage gets the blobs of an image that was pushed to another control process.
func (s *Server) fetchImage(root string) error {
	if !s.Shared {
		return nil
	}
	blobs, err := read(s, func(cluster *state.State) (blobs []string, _ error) {
		if image := cluster.Images[root]; image != nil {
			blobs = image.Blobs
		}
		return blobs, nil
	})
	if err != nil {
		return err
	}
	return s.Images.Fetch(blobs, s.Store.ReadBlob)
}
