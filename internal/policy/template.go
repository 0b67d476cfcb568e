package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/analysis"
)

const (
	admissionTarget = "admission.k8s.gatekeeper.sh"
	regoEngine      = "Rego"
	celEngine       = "K8sNativeValidation"
)

// template is a compiled ConstraintTemplate, or the reason why there is none.
type template struct {
	kind       string
	version    object.Digest
	parameters *parameterSchema
	program    program
	needs      Needs
	notes      []string
	err        error
	// failedTrial means that err comes from the child process, and the code was not compiled here.
	failedTrial bool
}

// program is a template's code, in one engine.
type program interface {
	// bind prepares the code for one constraint, whose defaults are filled in.
	bind(constraint *unstructured.Unstructured) (evaluator, error)
}

// evaluator is a program with its parameters. It is safe for concurrent use.
type evaluator interface {
	// evaluate may leave out what the shortcut says is not read.
	evaluate(ctx context.Context, review *Review, s *shortcut) evalResult
	// reads says what audits of a kind read, or of any if it is zero. Unless readsKind,
	// all kinds are alike.
	reads(kind object.Kind) analysis.Reads
	readsKind() bool
}

// evalResult is what an engine found, before the constraint's action is attached.
type evalResult struct {
	violations []violation
	inventory  []InventoryPath
	// untrue means that a CEL validation was not true, though that may be no violation.
	untrue bool
	// aborted means that the evaluation was stopped, or has crashed.
	aborted bool
	// overBudget means that it has passed a limit or crashed, so that its violations are not known.
	overBudget bool
}

type violation struct {
	message string
	details string // JSON, or empty
	failed  bool
}

func failure(format string, args ...any) violation {
	return violation{message: fmt.Sprintf(format, args...), failed: true}
}

// Needs is what a constraint may read besides the object under review.
type Needs struct {
	Namespace bool
	// MentionsNamespace means that the code spells out namespaceObject, and so is not just suspected of reading it.
	MentionsNamespace bool
	// Inventory holds one pattern for each distinct way of reading the inventory.
	Inventory []KindPattern
	// Declared is the template's requires-sync-data annotation: each entry is a
	// list of alternatives.
	Declared [][]object.Kind
	// Nondeterministic means that the code reads the clock, the network or a random source.
	Nondeterministic bool
}

// ReadsInventoryOf reports whether the code can read objects of a resource in the inventory.
func (n Needs) ReadsInventoryOf(resource object.Resource) bool {
	return slices.ContainsFunc(n.Inventory, func(p KindPattern) bool { return p.Matches(resource) })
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

func (t templateTarget) source(engine string) (map[string]any, bool) {
	for _, code := range t.Code {
		if code.Engine == engine {
			return code.Source, true
		}
	}
	return nil, false
}

func compileTemplate(source *unstructured.Unstructured, version object.Digest, options Options) (compiled *template) {
	compiled = &template{version: version}
	defer func() {
		if cause := recover(); cause != nil {
			compiled.err = fmt.Errorf("the compiler crashed: %v", cause)
		}
	}()
	compiled.err = compiled.load(source, options)
	return compiled
}

func (t *template) load(source *unstructured.Unstructured, options Options) error {
	var parsed templateObject
	if _, err := decode(source.Object, &parsed); err != nil {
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
	if err := t.loadCode(targets[0], options); err != nil {
		return err
	}
	if t.needs.Declared, err = declaredKinds(source.GetAnnotations()[syncAnnotation]); err != nil {
		t.notes = append(t.notes, fmt.Sprintf("the annotation %s is ignored: %v", syncAnnotation, err))
	}
	return nil
}

func (t *template) loadCode(target templateTarget, options Options) error {
	if fields, found := target.source(celEngine); found && options.EnableCEL {
		var source celSource
		unknown, err := decode(fields, &source)
		if err != nil {
			return fmt.Errorf("%s source: %w", celEngine, err)
		}
		if unknown != nil {
			t.notes = append(t.notes, fmt.Sprintf("%s source: ignored, as by Gatekeeper: %v", celEngine, unknown))
		}
		return t.loadCEL(source, options)
	}
	if target.Rego != "" {
		return t.loadRego(regoSource{Rego: target.Rego, Libs: target.Libs}, options)
	}
	fields, found := target.source(regoEngine)
	if !found {
		return fmt.Errorf("it has no code for an enabled engine (%s or %s)", regoEngine, celEngine)
	}
	var source regoSource
	if _, err := decode(fields, &source); err != nil {
		return fmt.Errorf("%s source: %w", regoEngine, err)
	}
	return t.loadRego(source, options)
}
