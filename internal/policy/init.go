package policy

//nolint:gochecknoinits // Any program or test that imports this package must be able to serve as its child process.
func init() {
	limitTextBuiltins()
	compileJob().ServeIfChild()
}
