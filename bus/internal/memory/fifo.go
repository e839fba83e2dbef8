package memory

const minChunk, maxChunk = 8, 256

// fifo is a queue in linked chunks. Unlike a slice it never copies to grow,
// wastes at most two chunks, and gives memory back as it drains.
type fifo[T any] struct {
	front, back *chunk[T]
	read        int // items taken from the front chunk
	size        int
}

type chunk[T any] struct {
	items []T
	next  *chunk[T]
}

func (f *fifo[T]) push(item T) {
	switch {
	case f.back == nil:
		f.back = &chunk[T]{items: make([]T, 0, minChunk)}
		f.front = f.back
	case len(f.back.items) == cap(f.back.items):
		f.back.next = &chunk[T]{items: make([]T, 0, min(2*cap(f.back.items), maxChunk))}
		f.back = f.back.next
	}
	f.back.items = append(f.back.items, item)
	f.size++
}

// first, last and pop need a queue that is not empty.
func (f *fifo[T]) first() *T { return &f.front.items[f.read] }
func (f *fifo[T]) last() *T  { return &f.back.items[len(f.back.items)-1] }

func (f *fifo[T]) pop() (item T) {
	c := f.front
	item, c.items[f.read] = c.items[f.read], item
	f.read++
	f.size--
	if f.size == 0 {
		c.items, f.read = c.items[:0], 0 // the last chunk is reused
	} else if f.read == len(c.items) {
		f.front, f.read = c.next, 0
	}
	return item
}
