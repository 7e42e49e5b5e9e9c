package spec

import (
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

func FuzzSchedule(f *testing.F) {
	f.Add("30 2 * * *", "Europe/Berlin", uint32(1901145600))
	f.Add("*/7 1-3,22 29 feb mon", "Australia/Lord_Howe", uint32(0))
	f.Add("@weekly", "", uint32(1))
	f.Fuzz(func(t *testing.T, text, zone string, seconds uint32) {
		schedule, err := ParseSchedule(text, zone)
		if err != nil {
			return
		}
		after := time.Unix(int64(seconds), 0)
		due := schedule.Next(after)
		if !due.After(after) || !schedule.Next(due.Add(-time.Second)).Equal(due) {
			t.Fatalf("after %v it is due at %v, and a second before that at %v", after, due, schedule.Next(due.Add(-time.Second)))
		}
	})
}

func FuzzRegistryLogin(f *testing.F) {
	f.Add([]byte(`{"auths": {"https://index.docker.io/v1/": {"auth": "YTpi"}}, "credsStore": "x"}`), "docker.io", "word")
	f.Fuzz(func(t *testing.T, config []byte, host, password string) {
		if user, secret, err := RegistryLogin(config, host); err != nil && user+secret != "" {
			t.Fatalf("it gives a login with %v", err)
		}
		written, err := json.Marshal(dockerConfigFile{Auths: map[string]dockerLogin{host: {Username: "u", Password: password}}})
		if _, secret, _ := RegistryLogin(written, host); err == nil && secret != password {
			t.Fatalf("%s gives %q", written, secret)
		}
	})
}

func FuzzWords(f *testing.F) {
	for _, seed := range []string{"web-1", "SIGRTMIN+3", "SIGHUP", "10.0.0.0/8", "192.0.2.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, word string) {
		if CheckName(word) == nil && (word == "" || len(word) > 63 || strings.Trim(word, "abcdefghijklmnopqrstuvwxyz0123456789-") != "") {
			t.Errorf("%q passes as a name, which goes into paths and DNS", word)
		}
		if number := SignalNumber(word); number != 0 && SignalName(number) != word {
			t.Errorf("%q is the signal %d", word, number)
		}
		if prefix, err := parseRange(word); err == nil && prefix.Addr().Is4() && prefix.String() != word && prefix.String() != word+"/32" {
			t.Errorf("%q is the range %s", word, prefix)
		}
	})
}
