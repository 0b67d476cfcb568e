package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

// redisFlags say how to reach the ledger.
type redisFlags struct {
	ledger.Options
	passwordFile, caFile, certFile, keyFile string
}

func (f *redisFlags) register(flags *pflag.FlagSet, usage string) {
	flags.StringVar(&f.URL, "redis-url", "", "redis://HOST:PORT, or rediss:// for TLS; for Sentinel add ?master_name=NAME "+usage)
	flags.StringVar(&f.passwordFile, "redis-password-file", "", "a `file` with the Redis password, to keep it out of the URL")
	flags.StringVar(&f.caFile, "redis-ca-file", "", "a PEM `file` of authorities to trust for Redis (default: the system's)")
	flags.StringVar(&f.certFile, "redis-cert-file", "", "a PEM `file` with a client certificate for Redis")
	flags.StringVar(&f.keyFile, "redis-key-file", "", "a PEM `file` with its key")
	flags.StringVar(&f.Pool, "pool", ledger.DefaultPool, "a name that keeps this cluster's keys apart from others' in one Redis")
}

func (f *redisFlags) open() (_ *ledger.Ledger, err error) {
	if f.passwordFile != "" {
		if f.Password, err = rereading(f.readPassword); err != nil {
			return nil, err
		}
	}
	if f.caFile+f.certFile+f.keyFile != "" {
		if f.TLS, err = rereading(f.readCertificates); err != nil {
			return nil, err
		}
	}
	return ledger.Open(f.Options)
}

// rereading fails if the first read does. The function that it returns reads again on each call, and gives the last good value
// if that fails, as it may halfway through a renewal.
func rereading[T any](read func() (T, error)) (func() T, error) {
	var mu sync.Mutex
	last, err := read()
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if value, err := read(); err == nil {
			last = value
		}
		return last
	}, err
}

func (f *redisFlags) readPassword() (string, error) {
	content, err := manifest.ReadSmallFile(f.passwordFile)
	if err != nil {
		return "", fmt.Errorf("--redis-password-file: %w", err)
	}
	password := string(bytes.TrimRight(content, "\r\n"))
	if password == "" {
		return "", fmt.Errorf("--redis-password-file: %s is empty", f.passwordFile)
	}
	return password, nil
}

func (f *redisFlags) readCertificates() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.caFile != "" {
		config.RootCAs = x509.NewCertPool()
		if err := auth.AddAuthorities(config.RootCAs, f.caFile); err != nil {
			return nil, fmt.Errorf("--redis-ca-file: %w", err)
		}
	}
	if f.certFile+f.keyFile != "" {
		pair, err := auth.LoadKeyPair(f.certFile, f.keyFile)
		if err != nil {
			return nil, fmt.Errorf("--redis-cert-file and --redis-key-file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
