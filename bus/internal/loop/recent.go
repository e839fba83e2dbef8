package loop

// remembered is how many of its latest entries a recent is sure to keep. It holds twice as many at most.
const remembered = 12_000

// recent is a map that forgets its older entries. The zero value is empty.
type recent[K comparable, V any] struct{ newer, older map[K]V }

func (r *recent[K, V]) get(key K) (V, bool) {
	value, ok := r.newer[key]
	if !ok {
		value, ok = r.older[key]
	}
	return value, ok
}

func (r *recent[K, V]) put(key K, value V) {
	if len(r.newer) == remembered {
		r.newer, r.older = r.older, r.newer
		clear(r.newer)
	}
	if r.newer == nil {
		r.newer = map[K]V{}
	}
	r.newer[key] = value
}
