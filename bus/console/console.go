package console

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"path"
	"strings"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// Options configures a console. The zero value is read-only, and open to all who can reach it.
type Options struct {
	// AllowChanges lets operators redrive, discard, retry, give up, pause and resume.
	AllowChanges bool
	// HidePayloads keeps payloads and headers out of the history and of every
	// answer. Keys and handlers' errors still show.
	HidePayloads bool
	// Token, if set, must come with each API request as "Authorization: Bearer TOKEN".
	// The page asks for it. Space around it is ignored.
	Token string
}

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

type console struct {
	bus      *bus.Bus
	observed *observe.Bus
	options  Options
	history  *history
	origins  http.CrossOriginProtection
	routes   map[string]http.HandlerFunc // by the name after "api/"

	newestLetters *newestLetters
	summaries     *summaries
}

// New returns the console of a bus. It can be mounted under any prefix, with or
// without [http.StripPrefix]. It watches the bus from now on, so make it once,
// before [bus.Bus.Start]. It starts no goroutine, and needs no closing.
func New(b *bus.Bus, options Options) http.Handler {
	c := &console{bus: b, observed: observe.Of(b), options: options, history: newHistory(!options.HidePayloads)}
	c.newestLetters = &newestLetters{store: c.observed.Store}
	c.summaries = newSummaries(c.observed.Store)
	c.routes = map[string]http.HandlerFunc{
		"status":  route(http.MethodGet, c.status),
		"topics":  route(http.MethodGet, c.topics),
		"events":  route(http.MethodGet, c.events),
		"flow":    route(http.MethodGet, c.flow),
		"tail":    route(http.MethodGet, c.tail),
		"dead":    route(http.MethodGet, c.dead),
		"causes":  route(http.MethodGet, c.causes),
		"waiting": route(http.MethodGet, c.waiting),
		"timers":  route(http.MethodGet, c.timers),
		"redrive": route(http.MethodPost, c.change(c.onLetters(b.Redrive, b.RedriveAll))),
		"discard": route(http.MethodPost, c.change(c.onLetters(b.Discard, b.DiscardAll))),
		"retry":   route(http.MethodPost, c.change(c.onWaiting(b.RetryNow))),
		"give-up": route(http.MethodPost, c.change(c.onWaiting(b.GiveUp))),
		"pause":   route(http.MethodPost, c.change(onClient(b.Pause))),
		"resume":  route(http.MethodPost, c.change(onClient(b.Resume))),
	}
	c.observed.AddObserver(c.history)
	if tracer, ok := c.observed.Store.(driver.Tracer); ok {
		tracer.PrepareLookups()
	}
	return c
}

// ServeHTTP looks only at the last two segments of the path, so it need not know its prefix.
func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Cache-Control", "no-store")

	folder, name := path.Split(r.URL.Path)
	switch folder = path.Base(folder); {
	case folder == "api" && name != "":
		c.serveAPI(w, r, name)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		refuseMethod(w, http.MethodGet)
	case (folder == "assets" || folder == "third_party") && name != "":
		http.ServeFileFS(w, r, files, folder+"/"+name)
	default:
		c.servePage(w, r)
	}
}

func (c *console) serveAPI(w http.ResponseWriter, r *http.Request, name string) {
	switch handle := c.routes[name]; {
	case !c.authorized(r):
		w.Header().Set("WWW-Authenticate", "Bearer")
		fail(w, refuse(http.StatusUnauthorized, "the console's token is missing or wrong"))
	case c.origins.Check(r) != nil:
		fail(w, refuse(http.StatusForbidden, "a page of another origin cannot make changes; use the console's own page"))
	case handle == nil:
		fail(w, refuse(http.StatusNotFound, "%s %.80q; try api/status", consoleapi.NoRoute, name))
	default:
		handle(w, r)
	}
}

func (c *console) authorized(r *http.Request) bool {
	if c.options.Token == "" {
		return true
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	// Hashes have one length, so the comparison's time tells nothing of the token's.
	got, want := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(strings.TrimSpace(c.options.Token)))
	return strings.EqualFold(scheme, "Bearer") && token != "" && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}
