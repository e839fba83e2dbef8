package consoleapi

// Topics answers GET api/topics.
type Topics struct {
	Topics []Topic `json:"topics"` // all that a client declares, in order of name
}

// Topic is a topic's declaration, and the clients that use it.
type Topic struct {
	Name        string   `json:"name"`
	FormerNames []string `json:"formerNames"`
	Upgrades    string   `json:"upgrades,omitempty"` // the name of the version before it
	Keyed       bool     `json:"keyed"`
	Payload     string   `json:"payload"` // the Go type
	Fields      []Field  `json:"fields"`  // none if the payload is no struct, or has its own encoding
	Publishers  []string `json:"publishers"`
	Subscribers []string `json:"subscribers"` // with those that get it through a newer version, and without those to all topics
}

// Field is a field of a payload.
type Field struct {
	Name string `json:"name"` // as in the JSON, with the path to it if it is nested
	Type string `json:"type"`
}
