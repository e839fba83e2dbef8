package console

import (
	"net/http"

	"github.com/plugbus/plugbus/bus/internal/graph"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/schema"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// topics lists the topics that this process's clients declare, and the older versions of those.
func (c *console) topics(*http.Request) (consoleapi.Topics, error) {
	g := graph.New(c.observed.Clients())
	g.SubscribedToAll = nil // they would be listed for every topic
	list := consoleapi.Topics{Topics: []consoleapi.Topic{}}
	for _, v := range g.Versions() {
		topic := consoleapi.Topic{
			Name: v.Name, FormerNames: v.FormerNames, Keyed: v.Keyed, Payload: v.Payload.String(), Fields: describeFields(v.Topic),
			Publishers: graph.Union(v.Publishers), Subscribers: v.Receivers,
		}
		if v.Upgrades != nil {
			topic.Upgrades = v.Upgrades.Name
		}
		list.Topics = append(list.Topics, topic)
	}
	return list, nil
}

func describeFields(topic manifest.Topic) []consoleapi.Field {
	fields := []consoleapi.Field{}
	if topic.Encode != nil {
		return fields // its JSON need not follow its Go type
	}
	s, err := schema.Of(topic.Payload)
	if err != nil {
		return fields // a payload that stays in memory need not fit JSON
	}
	for _, f := range schema.Fields(s) {
		fields = append(fields, consoleapi.Field{Name: f.Path, Type: f.Type})
	}
	return fields
}
