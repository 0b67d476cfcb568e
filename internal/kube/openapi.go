package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// maxOpenAPIBytes bounds one OpenAPI document.
const maxOpenAPIBytes = 8 << 20

// OpenAPI returns the OpenAPI v3 document of each version of an API group. By default, every user of a cluster may read those.
func (c *Client) OpenAPI(ctx context.Context, group string) (documents [][]byte, _ error) {
	text, err := c.readOpenAPI(ctx, "")
	if err != nil {
		return nil, err
	}
	var index struct {
		Paths map[string]struct{} `json:"paths"`
	}
	if err := json.Unmarshal(text, &index); err != nil {
		return nil, err
	}
	for _, path := range slices.Sorted(maps.Keys(index.Paths)) {
		if strings.HasPrefix(path, "apis/"+group+"/") {
			if text, err = c.readOpenAPI(ctx, path); err != nil {
				return nil, err
			}
			documents = append(documents, text)
		}
	}
	return documents, nil
}

func (c *Client) readOpenAPI(ctx context.Context, path string) ([]byte, error) {
	body, err := c.control.RESTClient().Get().AbsPath("/openapi/v3", path).SetHeader("Accept", "application/json").Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, maxOpenAPIBytes+1))
	if len(text) > maxOpenAPIBytes {
		return nil, fmt.Errorf("/openapi/v3/%s is larger than the limit of %d MiB", path, maxOpenAPIBytes>>20)
	}
	return text, err
}
