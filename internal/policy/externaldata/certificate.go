package externaldata

import (
	"crypto/tls"
	"errors"
	"path/filepath"
	"sync"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// clientCertificate follows tls.crt and tls.key in a folder. With no folder it is always nil.
type clientCertificate struct {
	dir string

	mu     sync.Mutex
	digest object.Digest
	pair   *tls.Certificate
}

// load returns the same pointer until the files change. With an error it returns the last good pair, since the two files
// do not match in the middle of a renewal.
func (c *clientCertificate) load() (*tls.Certificate, error) {
	if c.dir == "" {
		return nil, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	certificate, certificateErr := manifest.ReadSmallFile(filepath.Join(c.dir, "tls.crt"))
	key, keyErr := manifest.ReadSmallFile(filepath.Join(c.dir, "tls.key"))
	digest := object.Sum(certificate) + object.Sum(key)
	if err := errors.Join(certificateErr, keyErr); err != nil || digest == c.digest {
		return c.pair, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err == nil {
		c.pair, c.digest = &pair, digest
	}
	return c.pair, err
}
