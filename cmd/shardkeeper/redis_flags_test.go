package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestRenewedCertificatesAndPasswordsForRedisNeedNoRestart(t *testing.T) {
	bed, ctx := testbed.For(t), t.Context()
	port, err := bed.Port()
	require.NoError(t, err)
	f := redisFlags{Options: ledger.Options{URL: "rediss://" + testbed.Loopback(port), Pool: ledger.DefaultPool}}
	// renew replaces every file, and starts a server that accepts only the new ones.
	renew := func(password string) *testbed.Redis {
		var serverKey string
		f.caFile, serverKey, err = bed.Certificate("server")
		require.NoError(t, err)
		f.certFile, f.keyFile, err = bed.Certificate("client")
		require.NoError(t, err)
		f.passwordFile, err = bed.Write("password", []byte(password+"\n"))
		require.NoError(t, err)
		server, err := bed.StartRedisOn(ctx, port, "port 0", "tls-port PORT", "tls-cert-file "+f.caFile, "tls-key-file "+serverKey,
			"tls-ca-cert-file "+f.certFile, "requirepass "+password)
		require.NoError(t, err)
		return server
	}
	server := renew("first")
	store, err := f.open()
	require.NoError(t, err)
	defer store.Close()
	require.NoError(t, store.Probe(ctx))

	server.Kill()
	renew("second")
	testbed.Eventually(t, func() error { return store.Probe(ctx) })

	good := f.TLS()
	require.NoError(t, os.WriteFile(f.keyFile, nil, 0o600))
	require.NoError(t, os.Remove(f.passwordFile))
	require.Same(t, good, f.TLS(), "halfway through a renewal, the last good files are used")
	require.Equal(t, "second", f.Password())
}
