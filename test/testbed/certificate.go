package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// Certificate writes NAME.crt and NAME.key: a self-signed certificate for localhost and 127.0.0.1.
// It uses ECDSA, because generating client-go's RSA keys takes seconds under the race detector.
func (s *Sandbox) Certificate(name string) (certFile, keyFile string, err error) {
	return s.CertificateFor(name, "localhost", "127.0.0.1")
}

// CertificateFor is Certificate for other host names and IP addresses.
func (s *Sandbox) CertificateFor(name string, hosts ...string) (certFile, keyFile string, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", "", err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: hosts[0]},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(1, 0, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return "", "", err
	}
	certFile, certErr = s.Write(name+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	keyFile, keyErr = s.Write(name+".key", keyPEM)
	return certFile, keyFile, errors.Join(certErr, keyErr)
}
