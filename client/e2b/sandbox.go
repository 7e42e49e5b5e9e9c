package e2b

import (
	"context"
	"strings"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/api"
)

const (
	// waitSeconds bounds a start or a stop, so that its answer comes before the SDKs give up after a minute.
	waitSeconds = 55
	// finishTimeout bounds a step that must be taken even if the caller has gone.
	finishTimeout = time.Minute

	// A sandbox's metadata are its unit's labels, but for those that start with ownLabels.
	ownLabels = "e2b.zero/"
	// variablesLabel marks a unit with variables of its own, which Zero shows only to some callers.
	variablesLabel = ownLabels + "variables"
	// resumingLabel marks a unit that is to be deleted at its timeout, but only once its resume has succeeded.
	resumingLabel = ownLabels + "resuming"
)

// sandbox names a unit, which need not exist.
type sandbox struct {
	bridge       *Bridge
	template, id string
}

// sandbox finds an id's template. It calls nothing.
func (b *Bridge) sandbox(id string) (sandbox, error) {
	s := sandbox{bridge: b, id: id}
	for _, template := range b.Templates {
		if isID(id) && strings.HasPrefix(id, idPrefix(template)) {
			s.template = template
			return s, nil
		}
	}
	return s, s.notFound()
}

func (s sandbox) at() client.Target { return client.At(s.bridge.Namespace, s.template, s.id) }

func (s sandbox) unit() client.Unit {
	return s.bridge.control.Unit(s.bridge.Namespace, s.template, s.id)
}

func (s sandbox) notFound() error { return api.Errorf(api.NotFound, "there is no sandbox %.80q", s.id) }

func (s sandbox) notRunning() error {
	return api.Errorf(notRunning, "the sandbox %.80q is not running: it is paused, or has been killed or timed out", s.id)
}

// isGone reports whether a unit has been killed or has timed out, though its pod may still be stopping.
func isGone(u api.Unit) bool {
	return u.Removing || u.OnExpiry == api.ExpiryDeletes && !u.ExpiresAt.IsZero() && time.Now().After(u.ExpiresAt)
}

// isPaused goes by the timeout too, which a pause takes away, since a pod that is stopping may be one that a rollout replaces.
func isPaused(u api.Unit) bool { return u.State == api.UnitStopped || time.Now().After(u.ExpiresAt) }

// onTimeout is what the sandbox's creator has asked for.
func onTimeout(u api.Unit) api.OnExpiry {
	if u.Labels[resumingLabel] != "" {
		return api.ExpiryDeletes
	}
	return u.OnExpiry
}

func (s sandbox) get(ctx context.Context) (api.Unit, error) {
	u, err := client.Get(ctx, s.bridge.control, api.GetUnit, s.at())
	if api.Is(err, api.NotFound) || err == nil && isGone(u) {
		return u, s.notFound()
	}
	return u, err
}

func (s sandbox) running(ctx context.Context) (api.Unit, error) {
	u, err := s.get(ctx)
	if api.Is(err, api.NotFound) || err == nil && isPaused(u) {
		return u, s.notRunning()
	}
	return u, err
}

// explain tells a sandbox that has ended from a file or a command that is missing or in the way. Zero has the same codes for both.
func (s sandbox) explain(ctx context.Context, err error) error {
	if api.Is(err, api.NotFound) || api.Is(err, api.Conflict) || api.Is(err, api.Unavailable) {
		if _, stopped := s.running(ctx); api.Is(stopped, notRunning) {
			return stopped
		}
	}
	return err
}

// start starts the unit, or makes it, and waits until it is ready.
func (s sandbox) start(ctx context.Context, request api.UnitStart) (api.Unit, error) {
	request.DeleteVolumes, request.WaitSeconds = true, waitSeconds
	u, err := client.Call(ctx, s.bridge.control, api.StartUnit, s.at(), request)
	if err == nil && u.State != api.UnitReady {
		err = api.Errorf(api.Unavailable, "the sandbox has not become ready; its unit is %s: %s", u.State, u.Reason)
	}
	return u, err
}

// create is start for a new sandbox. It leaves none behind whose id the caller does not get.
func (s sandbox) create(ctx context.Context, request api.UnitStart) error {
	u, err := s.start(ctx, request)
	if err == nil && request.OnExpiry == api.ExpiryStops {
		err = s.checkKeepsRoot(u, "autoPause")
	}
	if err != nil {
		_ = s.remove(ctx) // else its timeout ends it
	}
	return err
}

func (s sandbox) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	_, err := client.Get(ctx, s.bridge.control, api.DeleteUnit, s.at().With("drain_timeout_seconds", "0"))
	return err
}

// stop takes the timeout away first, so that a failure between its two calls deletes no files.
func (s sandbox) stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	if err := s.setTTL(ctx, 0); err != nil {
		return err
	}
	_, err := client.Call(ctx, s.bridge.control, api.StopUnit, s.at(), api.UnitStop{DrainTimeoutSeconds: new(0), WaitSeconds: waitSeconds})
	return err
}

// finishResume lets the timeout delete the sandbox again.
func (s sandbox) finishResume(ctx context.Context) error {
	change := api.UnitChange{OnExpiry: api.ExpiryDeletes, Labels: api.LabelChanges{resumingLabel: nil}}
	_, err := client.Call(ctx, s.bridge.control, api.UpdateUnit, s.at(), change)
	return err
}

func (s sandbox) setTTL(ctx context.Context, seconds int) error {
	_, err := s.bridge.control.SetTTL(ctx, s.bridge.Namespace, s.template, s.id, seconds)
	return err
}

func (s sandbox) checkKeepsRoot(u api.Unit, what string) error {
	if u.Main.KeepsRoot {
		return nil
	}
	return unserved(what+" for the template "+s.template, `its files would be lost, so give its container a "root" volume`)
}
