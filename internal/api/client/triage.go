package client

import (
	"context"
	"net/url"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

// Exemptions returns each Exemption with the findings that it matches.
func (c *Client) Exemptions(ctx context.Context) (triage.Report, error) {
	return call[triage.Report](ctx, c, c.Timeout, api.ExemptionsPath, nil, nil)
}

// Trend returns the totals over time.
func (c *Client) Trend(ctx context.Context, query url.Values) (api.Trend, error) {
	return call[api.Trend](ctx, c, c.Timeout, api.TrendPath, query, nil)
}
