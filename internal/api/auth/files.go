package auth

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// reloadInterval is how long the content of a file is used before it is read again.
const reloadInterval = time.Second

// cached calls load at most once in each period of reread.
func cached[T any](load func() (T, error)) func() (T, error) {
	var (
		mu       sync.Mutex
		value    T
		err      error
		loadedAt time.Time
	)
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(loadedAt) > reloadInterval {
			value, err = load()
			loadedAt = time.Now()
		}
		return value, err
	}
}

// TokenFile holds one token on each line, and is followed as it changes.
type TokenFile struct{ read func() ([]string, error) }

// NewTokenFile does not read the file yet.
func NewTokenFile(path string) *TokenFile {
	return &TokenFile{read: cached(func() ([]string, error) {
		text, err := manifest.ReadSmallFile(path)
		if err != nil {
			return nil, err
		}
		var tokens []string
		for line := range strings.Lines(string(text)) {
			if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
				tokens = append(tokens, line)
			}
		}
		if len(tokens) == 0 {
			return nil, fmt.Errorf("%s holds no token", path)
		}
		return tokens, nil
	})}
}

// First returns the token to send.
func (f *TokenFile) First() (string, error) {
	tokens, err := f.read()
	if err != nil {
		return "", err
	}
	return tokens[0], nil
}

// ServerTLS follows a certificate and its key as they are renewed. While the two do not
// match, as in the middle of a renewal, the last pair that did stays in use.
func ServerTLS(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	var last *tls.Certificate
	var trouble loop.ErrorTracker
	current := cached(func() (*tls.Certificate, error) {
		pair, err := LoadKeyPair(certFile, keyFile)
		if err == nil {
			last = &pair
		} else if last == nil {
			return nil, err
		}
		trouble.Set(log, "reloading the certificate", err)
		return last, nil
	})
	_, err := current()
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current() }}, err
}

// LoadKeyPair reads PEM files.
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
