package auth

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

// LoadKeyPair reads a certificate and its key from PEM files.
func LoadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	certificate, err := manifest.ReadSmallFile(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := manifest.ReadSmallFile(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}

// AddAuthorities adds the certificates in a PEM file to a pool.
func AddAuthorities(pool *x509.CertPool, path string) error {
	authorities, err := manifest.ReadSmallFile(path)
	if err == nil && !pool.AppendCertsFromPEM(authorities) {
		err = fmt.Errorf("%s holds no PEM certificate", path)
	}
	return err
}

// ClientTLS trusts the system's certificate authorities, and those in caFile unless that is empty.
func ClientTLS(caFile string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile == "" {
		return config, nil
	}
	if config.RootCAs, _ = x509.SystemCertPool(); config.RootCAs == nil {
		config.RootCAs = x509.NewCertPool()
	}
	return config, AddAuthorities(config.RootCAs, caFile)
}
