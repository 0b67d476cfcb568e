package externaldata

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

// Client holds a process's client certificate, and its connections and cached answers. It is safe for concurrent use.
// The zero value has no certificate.
type Client struct {
	certificate clientCertificate

	mu sync.Mutex
	// latest holds the endpoints of the latest Providers, by name.
	latest map[string]*endpoint
}

// NewClient presents the certificate tls.crt in certDir, with the key tls.key, and picks up changes to them.
// If certDir is empty it presents none.
func NewClient(certDir string) (*Client, error) {
	c := &Client{certificate: clientCertificate{dir: certDir}}
	if _, err := c.certificate.load(); err != nil {
		return nil, err
	}
	return c, nil
}

// Options say how answers are shared.
type Options struct {
	// TTL is how long an answer may be reused.
	TTL time.Duration
	// WholeCalls sends each call alone and unchanged, and reuses its answer only for the same list of keys.
	WholeCalls bool
}

// Providers is the Providers of one version of the policies. It is safe for concurrent use.
type Providers struct {
	endpoints map[string]*endpoint
	options   Options
}

// Providers takes valid Specs by name. A Provider keeps its cached answers from the previous call only if its Spec is unchanged.
func (c *Client) Providers(specs map[string]Spec, options Options) *Providers {
	c.mu.Lock()
	defer c.mu.Unlock()
	endpoints := make(map[string]*endpoint, len(specs))
	for name, spec := range specs {
		if endpoints[name] = c.latest[name]; endpoints[name] == nil || endpoints[name].sender.spec != spec {
			endpoints[name] = newEndpoint(&sender{spec: spec, certificate: &c.certificate})
		}
	}
	c.latest = endpoints
	return &Providers{endpoints: endpoints, options: options}
}

// Names returns the Providers' names in order.
func (p *Providers) Names() []string { return slices.Sorted(maps.Keys(p.endpoints)) }

// Check sends a request without keys to one of Names. Any HTTP response will do, since a provider may reject such a request.
func (p *Providers) Check(ctx context.Context, name string) error {
	if answer := p.endpoints[name].sender.send(ctx, nil); answer.unreachable {
		return errors.New(answer.failure)
	}
	return nil
}

// Stats counts the work for one version of a Provider.
type Stats struct {
	// Answered and Failed count requests, Keys the keys in them, and Time how long they took.
	Answered, Failed, Keys int
	Time                   time.Duration
	// Waiting counts the distinct calls that have no answer yet.
	Waiting    int
	CacheBytes int
}

// Stats returns the figures of the latest Providers, by name. A nil Client has none.
func (c *Client) Stats() map[string]Stats {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make(map[string]Stats, len(c.latest))
	for name, e := range c.latest {
		all[name] = e.currentStats()
	}
	return all
}
