package source

import (
	"context"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
)

// schemaTimeout bounds all the requests of one ClusterSchemas. Schemas serve only notes, and policies must not wait long for those.
const schemaTimeout = 2 * time.Second

// ClusterSchemas returns the schemas that a cluster publishes. It makes no request until one is needed. A failure gives no schema.
func ClusterSchemas(ctx context.Context, client *kube.Client) lint.SchemaSource {
	remaining, known := schemaTimeout, map[string]lint.GroupSchemas{}
	return func(group string) lint.GroupSchemas {
		if _, asked := known[group]; !asked {
			ctx, cancel := context.WithTimeout(ctx, remaining)
			defer cancel()
			start := time.Now()
			known[group] = readSchemas(ctx, client, group)
			remaining -= time.Since(start)
		}
		return known[group]
	}
}

func readSchemas(ctx context.Context, client *kube.Client, group string) lint.GroupSchemas {
	documents, err := client.OpenAPI(ctx, group)
	if err != nil {
		return nil
	}
	schemas := lint.GroupSchemas{}
	for _, document := range documents {
		if schemas.AddOpenAPI(group, document) != nil {
			return nil
		}
	}
	return schemas
}
