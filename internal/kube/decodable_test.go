package kube

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func FuzzTheCheckAgreesWithDecode(f *testing.F) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for _, seed := range []string{
		`1e999`, `[-1E+309 ]`, `1e308`, `1e-999`, `"1e999"`, `["\"", 2e400]`, `[true, false, null, 0.5]`,
		strings.Repeat("9", 308), strings.Repeat("9", 309), nested(maxDepth - 1), nested(maxDepth),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if text := []byte(`{"a":` + value + `}`); gjson.ValidBytes(text) {
			_, err := object.Raw{Body: text}.Decode()
			require.Equal(t, err == nil, checkDecodable(text) == nil, err)
		}
	})
}
