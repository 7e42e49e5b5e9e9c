package setup

import (
	"fmt"
	"testing"

	"github.com/spf13/pflag"
)

func TestGivenFlagsReplaceSavedOnesAndTheRestStay(t *testing.T) {
	s, flags := newSetup(), new(pflag.FlagSet)
	s.addFlags(flags)
	s.hasControl, s.unset = true, []string{"oci-runtime"}
	if err := flags.Parse([]string{"--allow-host-path", "/c", "--allow-host-path", "/d,e", "--listen", ":443", "--name",
		"once"}); err != nil {
		t.Fatal(err)
	}
	if err := s.restore(s.agentFlags,
		[]string{"--allow-host-path=/a", "--allow-host-path=/b", "--oci-runtime=crun", "--keep-unused-images=1h"}); err != nil {
		t.Fatal(err)
	}
	settings, err := s.settings("2001:db8::1")
	got := fmt.Sprint(settings.AgentFlags, settings.ControlFlags, settings.LowPort, err)
	if want := "[--allow-host-path=/c --allow-host-path=/d,e --keep-unused-images=1h0m0s] [--advertise=[2001:db8::1]:443 " +
		"--listen=:443] true <nil>"; got != want {
		t.Fatalf("got %s\nwant %s", got, want)
	}
	for _, listen := range []string{"7443", ":0", ":http", ":70000"} {
		s.control.Listen = listen
		if _, err := s.settings("192.0.2.1"); err == nil {
			t.Errorf("--listen %s was taken", listen)
		}
	}
}

func TestNoPasswordGoesIntoAUnit(t *testing.T) {
	for store, taken := range map[string]bool{
		"": true, "postgres://zero@db:5432/zero?passfile=/etc/zero/pgpass": true, "postgres://zero:x@db/zero": false,
		"postgres://db/zero?password=x": false,
		"host=db password=x":            false, "postgres://db/zero?sslpassword=x": false, "postgres://db/zero?password=x;y": false,
	} {
		if err := checkNoPassword(store); (err == nil) != taken {
			t.Errorf("%q: %v", store, err)
		}
	}
}
