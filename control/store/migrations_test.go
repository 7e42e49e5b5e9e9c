package store

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zero/zero/internal/must"
)

func TestAStoreIsMigratedWholeOrNotAtAll(t *testing.T) {
	t.Cleanup(func() { migrations = nil })
	path := filepath.Join(t.TempDir(), "zero.db")
	use := func(objects ...Object) (contents string, _ error) {
		opened, err := OpenSQLite(t.Context(), path)
		if err != nil {
			return "", err
		}
		defer opened.Close()
		term, err := opened.Lead(t.Context(), nil)
		if err != nil {
			return "", err
		}
		defer term.Close()
		must.Do(t, term.Commit(objects))
		err = term.Scan("pet", "", func(key string, value []byte) error {
			contents += key + "=" + string(value) + " "
			return nil
		})
		return contents, err
	}
	first := must.Get(use(Object{"pet", "cat", []byte(`1`)}, Object{"pet", "dog", []byte(`2`)}))

	wrap := func(o Object) ([]Object, error) {
		if o.Kind == "pet" {
			o.Key, o.Value = "my-"+o.Key, fmt.Appendf(nil, `{"age":%s}`, o.Value)
		}
		return []Object{o}, nil
	}
	migrations = []Migration{wrap, func(o Object) ([]Object, error) {
		if o.Key == "my-dog" {
			return nil, errors.New("it bites")
		}
		return []Object{o}, nil
	}}
	if _, err := use(); err == nil || !strings.Contains(err.Error(), "pet my-dog from format 2 to 3: it bites") {
		t.Fatalf("a failing migration gave %v", err)
	}
	migrations = nil
	if got := must.Get(use()); got != first {
		t.Fatalf("after a failed migration the store has %s", got)
	}

	migrations = []Migration{wrap}
	for range 2 {
		if got := must.Get(use()); got != `my-cat={"age":1} my-dog={"age":2} ` {
			t.Fatalf("the migrated store has %s", got)
		}
	}
	migrations = nil
	if _, err := use(); err == nil || !strings.Contains(err.Error(), "it has format 2") {
		t.Fatalf("the earlier release gave %v", err)
	}
}
