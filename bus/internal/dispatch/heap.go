package dispatch

import (
	"container/heap"
	"slices"
	"sort"
)

// messageHeap implements heap.Interface.
type messageHeap[R any] struct {
	items []*Message[R]
	less  func(x, y *Message[R]) bool
}

func (h *messageHeap[R]) Len() int           { return len(h.items) }
func (h *messageHeap[R]) Less(i, j int) bool { return h.less(h.items[i], h.items[j]) }
func (h *messageHeap[R]) Swap(i, j int)      { h.items[i], h.items[j] = h.items[j], h.items[i] }
func (h *messageHeap[R]) Push(m any)         { h.items = append(h.items, m.(*Message[R])) }

func (h *messageHeap[R]) Pop() any {
	last := len(h.items) - 1
	m := h.items[last]
	h.items = slices.Delete(h.items, last, last+1)
	return m
}

func (h *messageHeap[R]) add(m *Message[R])        { heap.Push(h, m) }
func (h *messageHeap[R]) remove(i int) *Message[R] { return heap.Remove(h, i).(*Message[R]) }

func (h *messageHeap[R]) removeForgotten() {
	h.items = slices.DeleteFunc(h.items, (*Message[R]).isForgotten)
	sort.Sort(h) // a valid heap, in an order that no map has decided, so that a Chaos seed replays
}
