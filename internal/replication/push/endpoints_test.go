package push

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func TestEachPodBehindAServiceHasOneURL(t *testing.T) {
	snapshot := kube.Snapshot{Objects: map[object.Key]object.Raw{}}
	for name, endpoints := range map[string]string{
		"v4": `{"addresses": ["127.0.0.1"], "targetRef": {"name": "a"}}, {"addresses": ["127.0.0.2"], "conditions": {"ready": false}}`,
		"v6": `{"addresses": ["::1"], "targetRef": {"name": "a"}}`,
	} {
		body := `{"ports": [{"name": "api", "port": 8181}, {"name": "diag", "port": 8282}], "endpoints": [` + endpoints + `]}`
		snapshot.Objects[object.Key{Name: name}] = object.Raw{Body: []byte(body)}
	}
	for text, want := range map[string]string{
		"ns/opa:api":         "[http://127.0.0.1:8181/v1 http://127.0.0.2:8181/v1] <nil>",
		"https://ns/opa:443": "[https://127.0.0.1:443/v1 https://127.0.0.2:443/v1] <nil>",
		"ns/opa":             `[] none of its 2 ports is ""; name one in --opa-service`,
	} {
		service, err := ParseService(text)
		require.NoError(t, err)
		urls, err := service.urls(snapshot)
		require.Equal(t, want, fmt.Sprintf("%v %v", urls, err))
	}
}
