package policy

import "time"

// Any program or test that imports this package must be able to serve as its child process.
// And OPA has one table of builtins, which is not safe to change once it is in use.
//
//nolint:gochecknoinits // See above.
func init() {
	// Rego and CEL can name the zone "Local". In Gatekeeper's image that is UTC, and no verdict may depend on the host.
	time.Local = time.UTC
	callJob().ServeIfChild()
	guardBuiltins()
	compileJob().ServeIfChild()
}
