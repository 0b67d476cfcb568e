package jsonscan_test

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/jsonscan"
)

// The oracle is encoding/json, which splits an object into the same members.
func FuzzEachMemberIsFound(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` { "a" : [ 1 , { "b" : "]}\"" } ] ,	"\u0062\\" : -1.5e3 , "" : null } `, `{"a":"\\","b":true,"é":{"c":[[],{}]},"d":0}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var want map[string]json.RawMessage
		// The two differ in how they repair broken Unicode, which the API server never sends.
		if json.Unmarshal(text, &want) != nil || want == nil || !utf8.Valid(text) || bytes.Contains(bytes.ToLower(text), []byte(`\ud`)) {
			t.Skip()
		}
		start, got := jsonscan.Space(text, 0), map[string]json.RawMessage{}
		i, more := jsonscan.Next(text, start+1)
		for ; more; i, more = jsonscan.Next(text, i) {
			quoted, value := jsonscan.Name(text, i)
			name := string(jsonscan.Unquote(quoted))
			if _, repeated := got[name]; !repeated {
				found, _ := jsonscan.Field(text, start, name)
				require.Equal(t, value, found)
			}
			i = jsonscan.Skip(text, value)
			got[name] = text[value:i]
		}
		require.Equal(t, want, got)
		require.Equal(t, i, jsonscan.Skip(text, start))
		require.Empty(t, bytes.TrimSpace(text[i:]))
	})
}
