package notify

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// slackInterval is the rate at which Slack takes messages.
const slackInterval = time.Second

// slack posts to an incoming webhook.
type slack struct {
	endpoint
	sentAt time.Time
}

func (*slack) kind() string { return "slack" }
func (*slack) limit() int   { return fewWorkloads }

// send turns Slack's formatting off and escapes its control characters, so that a message cannot mention anyone or hide a link.
func (s *slack) send(ctx context.Context, n Notification) error {
	address, err := s.address()
	if err != nil {
		return err
	}
	lines := append([]string{n.title()}, n.details()...)
	lines = append(lines, strings.TrimSpace(n.Data.URL+" ("+n.ID+")"))
	body, err := json.Marshal(struct {
		Text        string `json:"text"`
		Markdown    bool   `json:"mrkdwn"`
		UnfurlLinks bool   `json:"unfurl_links"`
		UnfurlMedia bool   `json:"unfurl_media"`
	}{Text: strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(strings.Join(lines, "\n"))})
	if err != nil {
		return err
	}
	loop.Sleep(ctx, time.Until(s.sentAt.Add(slackInterval)))
	s.sentAt = time.Now()
	return s.post(ctx, address, http.Header{}, body)
}
