package setup

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/zero/zero/internal/install"
	"github.com/zero/zero/internal/service"
	"github.com/zero/zero/internal/systemd"
)

// fakeControl is a machine whose control starts with any flag but --bad.
type fakeControl struct {
	flags   []string
	service systemd.Service
}

func (c *fakeControl) Service(context.Context, string) systemd.Service { return c.service }

func (c *fakeControl) WriteFiles(_ context.Context, settings install.Settings) error {
	c.flags = settings.ControlFlags
	return nil
}

func (c *fakeControl) Run(context.Context, string, bool) error {
	c.service = (systemd.Service{})
	if slices.Contains(c.flags, "--bad") {
		return errors.New("refused")
	}
	c.service = systemd.Service{PID: 2, Status: "Serving"}
	return nil
}

func TestAFlagThatControlRefusesDoesNotLeaveItDown(t *testing.T) {
	serving := systemd.Service{PID: 1, Status: "Serving"}
	for _, c := range []struct {
		before      systemd.Service
		given, kept string
		runs        bool
	}{{serving, "--bad", "--old", true}, {serving, "--new", "--new", true}, {systemd.Service{}, "--bad", "--bad", false}} {
		s, machine := newSetup(), &fakeControl{service: c.before}
		s.saved = &install.Settings{ControlFlags: []string{"--old"}}
		err := s.runControl(t.Context(), machine, install.Settings{ControlFlags: []string{c.given}})
		if (err != nil) != (c.given == "--bad") || machine.flags[0] != c.kept || (machine.service.PID != 0) != c.runs {
			t.Errorf("%+v: %v, and the machine is %+v", c, err, machine)
		}
	}
}

func TestAnEmptyTokenStartsNoCluster(t *testing.T) {
	t.Setenv(service.JoinVariable, "")
	if err := newSetup().takeToken(); err == nil || !strings.Contains(err.Error(), service.JoinVariable) {
		t.Errorf("got %v", err)
	}
	t.Setenv(service.JoinVariable, "token")
	if s := newSetup(); s.takeToken() != nil || s.node.JoinToken != "token" {
		t.Errorf("the token is %q", s.node.JoinToken)
	}
}

func TestARestoreNeedsATargetThatControlsServiceSees(t *testing.T) {
	for url, refused := range map[string]bool{
		"/root/backups": true, "/tmp": true, "/mnt/../home/a": true, "/mnt/backups": false, "/homes": false,
		"s3:https://s3.test/tmp": false,
	} {
		if err := (&setup{restoreFrom: url, hasControl: true}).checkRestore(); (err != nil) != refused {
			t.Errorf("%s: %v", url, err)
		}
		s := &setup{restoreFrom: "/mnt/backups", hasControl: true}
		s.control.KeyFile = url + "/secrets.key"
		if err := s.checkRestore(); (err != nil) != refused {
			t.Errorf("a key in %s: %v", url, err)
		}
	}
}
