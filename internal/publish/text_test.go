package publish

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

func TestTruncateKeepsAllTheCharactersThatFit(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(1, 2)), []rune("aé世😀")
	for range 2000 {
		runes := make([]rune, 70+random.IntN(70))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		text, want := string(runes), string(runes)
		for len(want) > messageBytes {
			runes = runes[:len(runes)-1]
			want = string(runes) + "..."
		}
		require.Equal(t, want, truncate(text, messageBytes))
		require.True(t, utf8.ValidString(want))
	}
	require.Equal(t, strings.Repeat("a", 253)+"...", truncate(strings.Repeat("a", 257), messageBytes))
}

func TestAFindingIDDoesNotDependOnOtherFindings(t *testing.T) {
	saying := func(message, action string) finding.Finding {
		return finding.Finding{Result: finding.Result{Message: message, EnforcementAction: action}}
	}
	before := findingIDs("rule", []finding.Finding{saying("a", "deny"), saying("b", "deny"), saying("b", "deny")})
	require.NotEqual(t, before[1], before[2])
	require.Equal(t, before[1:2], findingIDs("rule", []finding.Finding{saying("b", "warn")}))
	require.NotEqual(t, before[:1], findingIDs("other", []finding.Finding{saying("a", "deny")}))
}
