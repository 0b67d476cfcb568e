package ledger

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"
)

// sentinel uses the URL's user for Redis too, unless the query names another. Sentinels get Redis's password,
// unless the URL has one for them alone.
func (o Options) sentinel() (redis.UniversalClient, error) {
	parsed, err := redis.ParseFailoverURL(o.URL)
	if err != nil {
		return nil, err
	}
	user, ownPassword := parsed.SentinelUsername, parsed.SentinelPassword
	if parsed.Username == "" && parsed.Password == "" {
		parsed.Username, parsed.Password = user, ownPassword
		if user != "" {
			ownPassword = ""
		}
	}
	credentials := o.credentials(parsed.Username, parsed.Password)
	parsed.CredentialsProvider = credentials
	parsed.SentinelUsername, parsed.SentinelPassword = "", ""
	parsed.OnConnect = func(ctx context.Context, connection *redis.Conn) error {
		_, shared := credentials()
		if err := logInToSentinel(ctx, connection, parsed.MasterName, user, cmp.Or(ownPassword, shared)); err != nil {
			return err
		}
		return newKeys(o.Pool).checkServer(ctx, connection)
	}
	parsed.Dialer = o.tlsDialer(parsed.TLSConfig, parsed.DialTimeout, parsed.SentinelAddrs...)
	parsed.ContextTimeoutEnabled = true
	parsed.DialerRetries = 1
	parsed.ReplicaOnly, parsed.RouteByLatency, parsed.RouteRandomly = false, false, false
	return redis.NewFailoverClient(parsed), nil
}

// logInToSentinel authenticates if the server is a Sentinel that asks for it. go-redis would keep its first password for ever,
// and would send it to a Sentinel that has none. Redis itself does not know the command, and is left alone.
func logInToSentinel(ctx context.Context, connection *redis.Conn, master, user, password string) error {
	err := connection.Do(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", master).Err()
	switch refused := redis.IsAuthError(err) || redis.IsPermissionError(err); {
	case password == "" || !refused:
		return nil
	case user == "":
		return connection.Auth(ctx, password).Err()
	}
	return connection.AuthACL(ctx, user, password).Err()
}
