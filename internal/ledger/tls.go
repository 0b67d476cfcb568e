package ledger

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// defaultDialTimeout is that of go-redis.
const defaultDialTimeout = 5 * time.Second

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// tlsDialer takes the settings and the addresses from the URL. It returns nil, for go-redis's own dialer, if the URL has no TLS.
//
// A server's certificate must name the host that was dialled, or a host in the URL. Both are common: Sentinels and the nodes of a
// Cluster announce IP addresses or names of their own, and may all share the certificate of a Service.
func (o Options) tlsDialer(fromURL *tls.Config, timeout time.Duration, addresses ...string) dialFunc {
	if fromURL == nil {
		return nil
	}
	timeout = cmp.Or(timeout, defaultDialTimeout)
	var urlHosts []string
	// The URL's tls_verify_node_host leaves no ServerName, and asks for each node's own name.
	for i := 0; fromURL.ServerName != "" && i < len(addresses); i++ {
		urlHosts = append(urlHosts, hostOf(addresses[i]))
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		dial := func(serverName string) (net.Conn, error) {
			config := fromURL.Clone()
			config.ServerName = serverName
			if o.TLS != nil {
				current := o.TLS()
				config.RootCAs, config.Certificates = current.RootCAs, current.Certificates
			}
			return redis.NewDialer(&redis.Options{TLSConfig: config, DialTimeout: timeout})(ctx, network, address)
		}
		names := append([]string{hostOf(address)}, urlHosts...)
		// Few certificates name an IP address, so this order mostly spares the second handshake.
		first := names[0]
		if net.ParseIP(first) != nil {
			first = cmp.Or(fromURL.ServerName, first)
		}
		connection, err := dial(first)
		if mismatch, isMismatch := errors.AsType[x509.HostnameError](err); isMismatch {
			if i := slices.IndexFunc(names, func(name string) bool { return mismatch.Certificate.VerifyHostname(name) == nil }); i >= 0 {
				return dial(names[i])
			}
		}
		return connection, err
	}
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}
