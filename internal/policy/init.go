package policy

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/policy/rego"
)

//nolint:gochecknoinits // Any program or test that imports this package must be able to serve as its child process.
func init() {
	// Rego and CEL can name the time zone "Local". That is UTC in Gatekeeper's image, and no verdict may depend on the host.
	time.Local = time.UTC
	rego.Init()
	compileJob().ServeIfChild()
}
