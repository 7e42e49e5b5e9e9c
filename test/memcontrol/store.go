package memcontrol

import (
	"strings"

	"github.com/tidwall/btree"

	"github.com/zero/zero/control/store"
)

// Store keeps objects in memory.
type Store struct {
	// Fail, if set, is called before each commit, which it refuses by returning an error.
	Fail func() error
	// Committed, if set, is called after each commit, before the engine hears of it.
	Committed func([]store.Object)

	objects map[string]*btree.Map[string, []byte]
}

// NewStore makes an empty one.
func NewStore() *Store { return &Store{objects: map[string]*btree.Map[string, []byte]{}} }

func (s *Store) kind(kind string) *btree.Map[string, []byte] {
	if s.objects[kind] == nil {
		s.objects[kind] = new(btree.Map[string, []byte])
	}
	return s.objects[kind]
}

// Commit writes all of the objects, or none.
func (s *Store) Commit(objects []store.Object) error {
	if s.Fail != nil {
		if err := s.Fail(); err != nil {
			return err
		}
	}
	for _, object := range objects {
		if object.Value == nil {
			s.kind(object.Kind).Delete(object.Key)
		} else {
			s.kind(object.Kind).Set(object.Key, object.Value)
		}
	}
	if s.Committed != nil {
		s.Committed(objects)
	}
	return nil
}

// Count counts the objects of a kind.
func (s *Store) Count(kind string) int { return s.kind(kind).Len() }

// Get is nil for an object that is not there.
func (s *Store) Get(kind, key string) ([]byte, error) {
	value, _ := s.kind(kind).Get(key)
	return value, nil
}

// Scan visits the objects of a kind whose keys have a prefix, in order.
func (s *Store) Scan(kind, prefix string, visit func(key string, value []byte) error) (err error) {
	s.kind(kind).Ascend(prefix, func(key string, value []byte) bool {
		if !strings.HasPrefix(key, prefix) {
			return false
		}
		err = visit(key, value)
		return err == nil
	})
	return err
}

// Keys is Scan without the values.
func (s *Store) Keys(kind, prefix string, visit func(key string) error) error {
	return s.Scan(kind, prefix, func(key string, _ []byte) error { return visit(key) })
}

// Pick visits the objects of a kind that have one of the keys.
func (s *Store) Pick(kind string, keys []string, visit func(key string, value []byte) error) error {
	for _, key := range keys {
		if value, ok := s.kind(kind).Get(key); ok {
			if err := visit(key, value); err != nil {
				return err
			}
		}
	}
	return nil
}
