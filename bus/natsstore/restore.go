package natsstore

// A server that is restored, or loses its latest writes, has an earlier record
// of a client, or none. Every process that declares the client remembers the
// latest, and its database has a note of it for the next start, so the first to
// write puts that back.

// knownRecord returns the record as this process last stored it, or nil.
func (s *store) knownRecord(id string) *record {
	q := s.queueOf(id)
	if q == nil {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.known
}

// restore returns the record that was read, with what it has lost since known was stored.
func restore(read, known *record) *record {
	if !read.lacks(known) {
		// If only cursors have gone back, their owners store them again.
		read.wentBack = read.seq < known.seq
		return read
	}
	r := new(known.snapshot())
	r.id, r.seq = read.id, read.seq
	r.wentBack, r.Version = true, max(known.Version, read.Version+1)
	// A process that has started since may have subscribed to more.
	for _, theirs := range read.Subscriptions {
		if _, ok := r.subscription(theirs.Topic); ok {
			continue
		}
		r.subscribe(theirs.Topic, theirs.Since, theirs.Former)
		added, _ := r.subscription(theirs.Topic)
		for p := range r.Partitions {
			r.Partitions[p].setCursor(added, read.Partitions[p].cursor(theirs))
		}
	}
	return r
}

// lacks reports whether the record differs from one that was stored before it
// in a way that no change since then explains.
func (r *record) lacks(known *record) bool {
	if r.Version < known.Version || r.Made.After(known.Made) {
		return true
	}
	// Subscribe and Unsubscribe raise the version, in a later message.
	changed := r.Version > known.Version && r.seq > known.seq
	for _, before := range known.Subscriptions {
		now, kept := r.subscription(before.Topic)
		renewed := changed && (!kept || now.ID > known.Version)
		if !renewed && (!kept || now.Since > before.Since) {
			return true
		}
	}
	for p := range r.Partitions {
		if !changed && r.Partitions[p].Epoch < known.Partitions[p].Epoch {
			return true
		}
	}
	return false
}
