package ledger

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// DefaultPool is the default of --pool.
const DefaultPool = "default"

// Options says how to reach Redis.
type Options struct {
	// URL names a standalone server or a node of a Cluster; with master_name, a Sentinel.
	URL string
	// Password replaces the URL's, and TLS gives the certificates for a rediss URL. Either may be nil.
	// They are called for each new connection, so that they can be renewed.
	Password func() string
	TLS      func() *tls.Config
	// Pool keeps the keys of different clusters apart.
	Pool string
}

// connection chooses its client at first use, when Redis can say whether it is a Cluster.
type connection struct {
	// embedded and indexes are nil for Redis. Holding paused keeps scripts from running on them.
	embedded *miniredis.Miniredis
	indexes  *embeddedIndexes
	paused   sync.RWMutex

	mu      sync.Mutex
	current redis.UniversalClient
	// ifCluster holds the options to use if it is one. It is nil once the client is chosen.
	ifCluster *redis.ClusterOptions
}

// Open checks the options, and sends no request. Its errors never repeat the URL,
// which may hold a password.
func Open(options Options) (*Ledger, error) {
	if !regexp.MustCompile(`^[A-Za-z0-9._-]{1,63}$`).MatchString(options.Pool) {
		return nil, fmt.Errorf("--pool is %q, but must be 1 to 63 letters, digits, dots, dashes and underscores", options.Pool)
	}
	address, err := url.Parse(options.URL)
	// An @ outside the user part means that a password was cut in two, and would be quoted in an error.
	if err != nil || !strings.Contains(options.URL, "://") || strings.Contains(address.Path+address.RawQuery+address.Fragment, "@") {
		return nil, errors.New("--redis-url must look like redis://USER:PASSWORD@HOST:6379, with special characters percent-encoded")
	}
	if options.TLS != nil && address.Scheme != "rediss" {
		return nil, errors.New("certificates for Redis need a --redis-url that starts with rediss://")
	}
	c := &connection{}
	switch query := address.Query(); {
	case query.Has("master_name"):
		c.current, err = options.sentinel()
	case query.Has("addr"):
		var nodes *redis.ClusterOptions
		if nodes, err = options.cluster(); err == nil {
			c.current = redis.NewClusterClient(nodes)
		}
	default:
		c.current, err = options.standalone()
		c.ifCluster, _ = options.cluster()
	}
	if err != nil {
		return nil, fmt.Errorf("--redis-url: %w", err)
	}
	return newLedger(options.Pool, c), nil
}

// noMaintenance spares each connection a handshake that only Redis Enterprise knows.
func noMaintenance() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

func (o Options) standalone() (redis.UniversalClient, error) {
	parsed, err := redis.ParseURL(o.URL)
	if err != nil {
		return nil, err
	}
	parsed.CredentialsProvider = o.credentials(parsed.Username, parsed.Password)
	parsed.Dialer = o.tlsDialer(parsed.TLSConfig, parsed.DialTimeout, parsed.Addr)
	parsed.OnConnect = newKeys(o.Pool).checkServer
	parsed.ContextTimeoutEnabled = true
	parsed.DialerRetries = 1
	parsed.MaintNotificationsConfig = noMaintenance()
	return redis.NewClient(parsed), nil
}

func (o Options) cluster() (*redis.ClusterOptions, error) {
	parsed, err := redis.ParseClusterURL(o.URL)
	if err != nil {
		return nil, err
	}
	parsed.CredentialsProvider = o.credentials(parsed.Username, parsed.Password)
	parsed.Dialer = o.tlsDialer(parsed.TLSConfig, parsed.DialTimeout, parsed.Addrs...)
	parsed.OnConnect = newKeys(o.Pool).checkServer
	parsed.ContextTimeoutEnabled = true
	parsed.DialerRetries = 1
	parsed.MaintNotificationsConfig = noMaintenance()
	// A replica may be behind, which would look like a rewind.
	parsed.ReadOnly, parsed.RouteByLatency, parsed.RouteRandomly = false, false, false
	return parsed, nil
}

// credentials takes the user and the password from the URL.
func (o Options) credentials(user, password string) func() (string, string) {
	return func() (string, string) {
		if o.Password != nil {
			return user, o.Password()
		}
		return user, password
	}
}

func (c *connection) client(ctx context.Context) (redis.UniversalClient, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ifCluster == nil {
		return c.current, nil
	}
	err := c.current.ClusterSlots(ctx).Err()
	if _, answered := errors.AsType[redis.Error](err); err != nil && (!answered || redis.IsAuthError(err) || redis.IsLoadingError(err)) {
		return nil, wrapRedisError(err)
	}
	if err == nil {
		_ = c.current.Close()
		c.current = redis.NewClusterClient(c.ifCluster)
	}
	c.ifCluster = nil
	return c.current, nil
}

// Close releases the connections, and an embedded ledger's content.
func (c *connection) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.current.Close()
	if c.embedded != nil {
		c.embedded.Close()
	}
}
