package policy

import (
	celgo "github.com/google/cel-go/cel"
	celast "github.com/google/cel-go/common/ast"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/cel/environment"
)

// checkedExpressions collects the syntax trees that Kubernetes' compiler keeps to
// itself. Parsing a second time would double the cost of starting.
type checkedExpressions struct{ expressions []celast.Expr }

func (c *checkedExpressions) Name() string { return "shardkeeper.collector" }

func (c *checkedExpressions) Validate(_ *celgo.Env, _ celgo.ValidatorConfig, tree *celast.AST, _ *celgo.Issues) {
	c.expressions = append(c.expressions, tree.Expr())
}

// take returns those since the last call.
func (c *checkedExpressions) take() (taken []celast.Expr) {
	taken, c.expressions = c.expressions, nil
	return taken
}

// newCELCompiler returns the API server's compiler, for one template.
func newCELCompiler(checked *checkedExpressions) (*cel.CompositedCompiler, error) {
	environments, err := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0),
		EnvOptions:        []celgo.EnvOption{celgo.ASTValidators(checked)},
	})
	if err != nil {
		return nil, err
	}
	return cel.NewCompositedCompiler(environments)
}
