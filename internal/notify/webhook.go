package notify

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

// minSecretBytes is the least that Standard Webhooks allows.
const minSecretBytes = 24

// webhook sends each Notification as JSON, signed as Standard Webhooks describes.
type webhook struct {
	endpoint
	// SecretFile may have several secrets while one is being replaced. Each signs.
	SecretFile string `json:"secretFile"`
}

func (*webhook) kind() string { return "webhook" }
func (*webhook) limit() int   { return 1000 }

func (w *webhook) check() error {
	if _, err := w.secrets(); err != nil {
		return err
	}
	return w.endpoint.check()
}

func (w *webhook) secrets() (secrets [][]byte, err error) {
	if w.SecretFile == "" {
		return nil, errors.New("secretFile is missing")
	}
	content, err := manifest.ReadSmallFile(w.SecretFile)
	if err != nil {
		return nil, fmt.Errorf("secretFile: %w", err)
	}
	valid := true
	for text := range strings.FieldsSeq(string(content)) {
		secret, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(text, "whsec_"))
		secrets, valid = append(secrets, secret), valid && err == nil && len(secret) >= minSecretBytes
	}
	if !valid || len(secrets) == 0 {
		return nil,
			fmt.Errorf(`secretFile: %s must hold whsec_ and at least %d bytes in base64, as from: echo "whsec_$(openssl rand -base64 32)"`,
				w.SecretFile, minSecretBytes)
	}
	return secrets, nil
}

func (w *webhook) send(ctx context.Context, n Notification) error {
	address, err := w.address()
	if err != nil {
		return err
	}
	secrets, err := w.secrets()
	if err != nil {
		return err
	}
	body, err := json.Marshal(n)
	if err != nil {
		return err
	}
	now := strconv.FormatInt(time.Now().Unix(), 10)
	signatures := make([]string, len(secrets))
	for i, secret := range secrets {
		signatures[i] = sign(secret, n.ID, now, body)
	}
	header := http.Header{"Webhook-Id": {n.ID}, "Webhook-Timestamp": {now}, "Webhook-Signature": {strings.Join(signatures, " ")}}
	return w.post(ctx, address, header, body)
}

func sign(secret []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, secret)
	fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
