package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEditsOfLargeObjectsDoNotPileUpInACoordinator(t *testing.T) {
	env := newEnvironment(t)
	env.build = plainBuild
	pool := env.run("--audit=false", "--namespaces=default", env.withDeltas())
	etag := pool.fetchNew("").etag
	filler := strings.Repeat(rand.Text(), 900_000/26)
	for edit := range 192 {
		env.apply(configMapWith(fmt.Sprint("default/large", edit%2), asData, "value", fmt.Sprintf(`"%d%s"`, edit, filler)))
		etag = pool.fetchNew(etag).etag
	}
	t.Logf("the peak was %d MiB", pool.peakResident()>>20)
	require.Less(t, pool.peakResident(), int64(280<<20))
}
