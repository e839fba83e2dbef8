package bulk

import "context"

// maxGroup bounds how long a group holds its locks, and how much a failure repeats.
const maxGroup = 64

// queue is where callers wait until they lead a group, or a leader takes them into one.
type queue[T any] struct {
	leader  chan struct{} // full while a caller leads
	waiting chan T
}

func newQueue[T any]() queue[T] {
	return queue[T]{leader: make(chan struct{}, 1), waiting: make(chan T)}
}

// wait reports whether the caller leads, and so must call stepDown. Otherwise a leader has its write.
func (q queue[T]) wait(ctx context.Context, write T) (leads bool, err error) {
	select {
	case q.leader <- struct{}{}:
		return true, nil
	case q.waiting <- write:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// gather takes the writes that are waiting now.
func (q queue[T]) gather() (followers []T) {
	for len(followers) < maxGroup-1 {
		select {
		case write := <-q.waiting:
			followers = append(followers, write)
		default:
			return followers
		}
	}
	return followers
}

func (q queue[T]) stepDown() { <-q.leader }
