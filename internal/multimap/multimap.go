// Package multimap keeps a set of values under each key of a map, and no empty set.
package multimap

// Add puts a value into a key's set.
func Add[K, V comparable, Set ~map[V]bool](sets map[K]Set, key K, value V) {
	if sets[key] == nil {
		sets[key] = Set{}
	}
	sets[key][value] = true
}

// Remove takes a value out of a key's set.
func Remove[K, V comparable, Set ~map[V]bool](sets map[K]Set, key K, value V) {
	delete(sets[key], value)
	if len(sets[key]) == 0 {
		delete(sets, key)
	}
}
