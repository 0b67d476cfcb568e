package process

import (
	"context"
	"crypto/tls"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const certificatePollInterval = time.Second

// watchCertificate serves a certificate, and reloads it when its files change. While the files do not match, as in the
// middle of a renewal, the last pair that did stays in use.
func (p *Process) watchCertificate(certFile, keyFile string) (*tls.Config, error) {
	var current atomic.Pointer[tls.Certificate]
	load := func() error {
		pair, err := auth.LoadKeyPair(certFile, keyFile)
		if err == nil {
			current.Store(&pair)
		}
		return err
	}
	p.AddLoop(func(ctx context.Context) {
		if watcher, err := certwatcher.New(certFile, keyFile); err == nil {
			watcher.RegisterCallback(func(tls.Certificate) { _ = load() })
			_ = watcher.Start(ctx)
		}
		// certwatcher gives up on a node that has run out of inotify watches, and on a file with a byte order mark.
		// The certificate must still be renewed before it expires.
		var errs loop.ErrorTracker
		for loop.Sleep(ctx, certificatePollInterval) {
			errs.Set(p.Log, "reloading the certificate", load())
		}
	})
	get := func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current.Load(), nil }
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: get}, load()
}
