package kube

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func FuzzAPageIsRefusedOrHasEveryItem(f *testing.F) {
	f.Add(`{"metadata":{"continue":"a"},"items":[{"metadata":{"name":"a\u003c","namespace":"b"},"spec":[1]},`+
		`{"kind":"Pod","metadata":{}}]}`, false)
	f.Add(`{"kind":"PodList","items":null}`, true)
	f.Fuzz(func(t *testing.T, text string, metadataOnly bool) {
		target := Target{Resource: object.Namespaces(), MetadataOnly: metadataOnly}
		var list map[string]any
		if json.Unmarshal([]byte(text), &list) != nil {
			_, err := decodePage(target, []byte(text))
			require.True(t, err != nil || json.Valid([]byte(text)))
			return
		}
		// The API server repeats no key.
		sent, err := json.Marshal(list)
		require.NoError(t, err)
		page, err := decodePage(target, sent)
		if err != nil {
			return
		}
		items, _ := list["items"].([]any)
		require.Len(t, page.objects, len(items))
		for i, raw := range page.objects {
			var body map[string]any
			require.NoError(t, json.Unmarshal(raw.Body, &body))
			require.Equal(t, items[i].(map[string]any)["metadata"], body["metadata"])
		}
	})
}
