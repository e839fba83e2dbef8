package consoleapi

// Change is the body of every POST. All but pause and resume take either IDs or All.
type Change struct {
	Client string   `json:"client"`
	IDs    []string `json:"ids,omitempty"`
	All    bool     `json:"all,omitempty"`

	// For redrive and discard, these narrow All down. The first two are the filter of GET api/causes and api/dead.
	Cause string `json:"cause,omitempty"` // the ID of a Cause
	Query string `json:"q,omitempty"`     // words that a letter's topic, key, ID or error must all hold
	UpTo  *int64 `json:"upTo,omitempty"`  // leaves the letters that died after Causes was read; 0 is no limit, and needs Count
	Count *int   `json:"count,omitempty"` // if more letters than this are left, nothing is done, and the status is 409
}

// Changed answers a POST.
type Changed struct {
	Count int `json:"count"` // the dead letters or waiting events that were acted on
}
