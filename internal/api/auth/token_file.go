package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

// reloadInterval is how long the content of a token file is used before the file is read again.
const reloadInterval = time.Second

// TokenFile is a file with one token on each line, which may change at any time. It is safe for concurrent use.
type TokenFile struct {
	path string

	mu     sync.Mutex
	tokens []string
	err    error
	readAt time.Time
}

// NewTokenFile does not read the file yet.
func NewTokenFile(path string) *TokenFile { return &TokenFile{path: path} }

// First returns the token that a client should send.
func (f *TokenFile) First() (string, error) {
	tokens, err := f.read()
	if err != nil {
		return "", err
	}
	return tokens[0], nil
}

// contains compares digests in constant time. A file that cannot be read contains nothing.
func (f *TokenFile) contains(digest [sha256.Size]byte) bool {
	tokens, _ := f.read()
	return slices.ContainsFunc(tokens, func(token string) bool {
		own := sha256.Sum256([]byte(token))
		return subtle.ConstantTimeCompare(own[:], digest[:]) == 1
	})
}

func (f *TokenFile) read() ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) > reloadInterval {
		f.tokens, f.err = readTokens(f.path)
		f.readAt = time.Now()
	}
	return f.tokens, f.err
}

func readTokens(path string) ([]string, error) {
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
}
