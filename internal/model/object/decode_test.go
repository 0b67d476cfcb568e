package object_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

func FuzzDecodingIsClientGos(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0,1.5,1e3,9223372036854775807,9223372036854775808,null,true,false,{},[]]}`,
		`{"\"\u00e9\n":"\ud83d\ude00 \\ \/ \u2028 \u0000 <"}`,
		`{"deep":` + strings.Repeat("[", 400) + strings.Repeat("]", 400) + "}",
		`{"a":[1,-0,null,true,false,{},[],[[{"":"\ud83d\ude00"}]]]}`,
		`{"whole":-12,"text":""}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// The API server sends what Go's encoder writes.
		var value map[string]any
		if kjson.Unmarshal([]byte(text), &value) != nil || value == nil {
			t.Skip()
		}
		body, err := json.Marshal(value)
		require.NoError(t, err)
		var want map[string]any
		require.NoError(t, kjson.Unmarshal(body, &want))
		got, err := object.Raw{Body: body}.Decode()
		require.NoError(t, err)
		require.Equal(t, want, got.Object)
		_, err = object.Raw{Body: body[:len(body)-1]}.Decode()
		require.Error(t, err)
	})
}
