package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/cel"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/lint"
	"github.com/shardkeeper/shardkeeper/internal/policy/rego"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

const (
	admissionTarget = "admission.k8s.gatekeeper.sh"
	regoEngine      = "Rego"
	celEngine       = "K8sNativeValidation"
	syncAnnotation  = "metadata.gatekeeper.sh/requires-sync-data"
)

// template is a compiled ConstraintTemplate, unless err is set.
type template struct {
	kind       string
	version    object.Digest
	parameters *parameterSchema
	program    program
	declared   [][]object.Kind
	warnings   []string
	err        error
	// failedTrial means that err comes from the child process, and the code was not compiled here.
	failedTrial bool
}

// program is a template's code, in Rego or CEL.
type program interface {
	Bind(constraint *unstructured.Unstructured) (engine.Evaluator, error)
	Inspect() *lint.Code
}

type templateObject struct {
	Spec struct {
		CRD struct {
			Spec struct {
				Names struct {
					Kind string `json:"kind"`
				} `json:"names"`
				Validation struct {
					Schema       *apiextensionsv1.JSONSchemaProps `json:"openAPIV3Schema"`
					LegacySchema *bool                            `json:"legacySchema"`
				} `json:"validation"`
			} `json:"spec"`
		} `json:"crd"`
		Targets []templateTarget `json:"targets"`
	} `json:"spec"`
}

type templateTarget struct {
	Target string   `json:"target"`
	Rego   string   `json:"rego"`
	Libs   []string `json:"libs"`
	Code   []struct {
		Engine string         `json:"engine"`
		Source map[string]any `json:"source"`
	} `json:"code"`
}

func (t templateTarget) source(name string) (map[string]any, bool) {
	for _, code := range t.Code {
		if code.Engine == name {
			return code.Source, true
		}
	}
	return nil, false
}

// failedTemplate stands in for a template that has failed its trial.
func failedTemplate(source *unstructured.Unstructured, version object.Digest, err error) *template {
	kind, _, _ := unstructured.NestedString(source.Object, "spec", "crd", "spec", "names", "kind")
	return &template{kind: kind, version: version, err: err, failedTrial: true}
}

func (c *Compiler) compileTemplate(source *unstructured.Unstructured, version object.Digest, options Options) (t *template) {
	t = &template{version: version}
	defer func() {
		if cause := recover(); cause != nil {
			t.err = fmt.Errorf("the compiler crashed: %v", cause)
		}
	}()
	t.err = t.load(source, c.sharedState().rego, options)
	return t
}

func (t *template) load(source *unstructured.Unstructured, regoCompiler *rego.Compiler, options Options) error {
	var parsed templateObject
	if _, err := strict.Decode(source.Object, &parsed); err != nil {
		return err
	}
	crd, targets := parsed.Spec.CRD.Spec, parsed.Spec.Targets
	t.kind = crd.Names.Kind
	switch {
	case t.kind == "":
		return errors.New("spec.crd.spec.names.kind is missing")
	case source.GetName() != strings.ToLower(t.kind):
		return fmt.Errorf("metadata.name must be %q, the kind in lower case", strings.ToLower(t.kind))
	case len(targets) != 1 || targets[0].Target != admissionTarget:
		return fmt.Errorf("spec.targets must hold exactly one target, %s", admissionTarget)
	}

	var err error
	if t.parameters, err = parsed.parameterSchema(source); err != nil {
		return err
	}
	if fields, found := targets[0].source(celEngine); found && options.EnableCEL {
		t.program, err = t.compileCEL(fields, options)
	} else {
		t.program, err = t.compileRego(targets[0], regoCompiler, options)
	}
	if err != nil {
		return err
	}
	if t.declared, err = declaredKinds(source.GetAnnotations()[syncAnnotation]); err != nil {
		t.warnings = append(t.warnings, fmt.Sprintf("the annotation %s is ignored: %v", syncAnnotation, err))
	}
	return nil
}

func (t *template) compileCEL(fields map[string]any, options Options) (program, error) {
	var source cel.Source
	unknown, err := strict.Decode(fields, &source)
	if err != nil {
		return nil, fmt.Errorf("%s source: %w", celEngine, err)
	}
	if unknown != nil {
		t.warnings = append(t.warnings, fmt.Sprintf("%s source: ignored, as by Gatekeeper: %v", celEngine, unknown))
	}
	source.FailurePolicy = cmp.Or(source.FailurePolicy, options.CELFailurePolicy)
	compiled, warnings, err := cel.Compile(t.kind, source)
	t.warnings = append(t.warnings, warnings...)
	return compiled, err
}

// compileRego prefers the target's rego field to an entry in its code field, as Gatekeeper does.
func (t *template) compileRego(target templateTarget, compiler *rego.Compiler, options Options) (program, error) {
	var source rego.Source
	if target.Rego != "" {
		source = rego.Source{Rego: target.Rego, Libs: target.Libs, InTarget: true}
	} else if fields, found := target.source(regoEngine); !found {
		return nil, fmt.Errorf("it has no code for an enabled engine (%s or %s)", regoEngine, celEngine)
	} else if _, err := strict.Decode(fields, &source); err != nil {
		return nil, fmt.Errorf("%s source: %w", regoEngine, err)
	}
	compiled, warnings, err := compiler.Compile(source, rego.Options{
		ID: string(t.version), AllowNetwork: options.AllowNetwork, CacheCalls: !options.NoShortcuts,
	})
	t.warnings = append(t.warnings, warnings...)
	return compiled, err
}

// declaredKinds parses the requires-sync-data annotation.
func declaredKinds(annotation string) ([][]object.Kind, error) {
	if annotation = strings.Trim(annotation, "\"\r\n "); annotation == "" {
		return nil, nil
	}
	var requirements [][]expansion.KindProduct
	if err := json.Unmarshal([]byte(annotation), &requirements); err != nil {
		return nil, err
	}
	declared := make([][]object.Kind, len(requirements))
	for i, clauses := range requirements {
		for _, clause := range clauses {
			declared[i] = append(declared[i], clause.All()...)
		}
	}
	return declared, nil
}
