package policy

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// admissionPolicy is a compiled ValidatingAdmissionPolicy, unless err is set.
type admissionPolicy struct {
	*vap.Policy
	document manifest.Document
	version  object.Digest
	err      error
}

// ParameterFilter returns a test for the objects that an admission policy among the documents may take as parameters.
// Secrets never pass it, because a pool copies its policy documents into Redis.
func ParameterFilter(documents []manifest.Document) func(manifest.Document) bool {
	kinds := map[object.Kind]bool{}
	for _, d := range documents {
		if roleOfDocument(d) == RoleAdmissionPolicy {
			kind, found := vap.ParameterKind(d.Object)
			kinds[kind] = found && kind != object.SecretKind()
		}
	}
	return func(d manifest.Document) bool { return kinds[object.Kind(d.Object.GroupVersionKind())] && !IsPolicy(d) }
}

// selectAdmission drops the policies that have no binding, and those that Gatekeeper has generated together with their
// bindings, whose findings would repeat those of its constraints.
func (s *Set) selectAdmission(byRole map[Role][]manifest.Document) {
	bound, generated := map[string]bool{}, map[string]bool{}
	for _, binding := range byRole[RoleBinding] {
		bound[vap.PolicyName(binding.Object)] = true
	}
	byRole[RoleAdmissionPolicy] = slices.DeleteFunc(byRole[RoleAdmissionPolicy], func(d manifest.Document) bool {
		name, template := d.Object.GetName(), vap.GeneratedFrom(d.Object)
		generated[name] = template != ""
		isTemplate := func(t manifest.Document) bool { return t.Object.GetName() == template }
		switch {
		case generated[name] && !slices.ContainsFunc(byRole[RoleTemplate], isTemplate):
			s.note(finding.PolicyIgnored, d, "not evaluated: Gatekeeper has generated it from the template %s; audit that instead",
				template)
		case !generated[name] && !bound[name]:
			s.note(finding.PolicyIgnored, d, "not evaluated: no %s names it", vap.BindingKind)
		}
		return generated[name] || !bound[name]
	})
	byRole[RoleBinding] = slices.DeleteFunc(byRole[RoleBinding], func(d manifest.Document) bool {
		name := vap.PolicyName(d.Object)
		isGenerated, exists := generated[name]
		// The API server ignores such a binding. In a file it is more likely a mistake, and so is left to become a gap.
		dangling := !exists && d.Line == 0
		if dangling {
			s.note(finding.PolicyIgnored, d, "not evaluated: there is no %s named %q", vap.PolicyKind, name)
		}
		return isGenerated || dangling
	})
}

// compileAdmissionPolicies returns the policies by name. It compiles only those that are new and have passed their trial.
func (c *Compiler) compileAdmissionPolicies(
	ctx context.Context, documents []manifest.Document, failed trialErrors,
) (map[string]*admissionPolicy, error) {
	byName := map[string]*admissionPolicy{}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, document := range documents {
		source := withoutAnnotations(document.Object)
		p := &admissionPolicy{document: document, version: fingerprint(source.Object), err: failed[document.Object]}
		byName[source.GetName()] = p
		if p.Policy = c.admissionPolicies[p.version]; p.Policy == nil && p.err == nil {
			group.Go(func() error {
				if ctx.Err() == nil {
					p.Policy, p.err = compileAdmissionPolicy(source)
				}
				return ctx.Err()
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	c.admissionPolicies = make(map[object.Digest]*vap.Policy, len(byName))
	for _, p := range byName {
		c.admissionPolicies[p.version] = p.Policy
	}
	return byName, nil
}

func compileAdmissionPolicy(source *unstructured.Unstructured) (_ *vap.Policy, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the compiler crashed: %v", cause)
		}
	}()
	return vap.Compile(source)
}

// addBinding adds a binding to the Set, even a broken one, unless stored objects cannot answer it. p is nil if it has no policy.
// documents holds the parameter objects that are among the policy files.
func (c *Compiler) addBinding(set *Set, document manifest.Document, p *admissionPolicy, documents []manifest.Document, options Options) {
	next := c.newNativeConstraint(document, options)
	next.policyName = vap.PolicyName(document.Object)
	binding, err := next.loadBinding(withoutAnnotations(document.Object), p, documents, options)
	if next.Err = err; err != nil {
		set.gap(finding.PolicyInvalid, document, "not evaluated: %v", err)
	} else if why := binding.Unanswerable(); why != "" {
		set.note(finding.PolicyIgnored, document, "not evaluated: %s", why)
		return
	} else {
		set.Problems = append(set.Problems, binding.Problems(next.Subject())...)
		for _, warning := range p.Warnings() {
			set.note(finding.PolicyWarning, document, "in its policy, %s", warning)
		}
	}
	c.addNative(set, document, next, options)
}

func (c *Constraint) loadBinding(
	source *unstructured.Unstructured, p *admissionPolicy, documents []manifest.Document, options Options,
) (*vap.Binding, error) {
	switch {
	case c.Name == "":
		return nil, errors.New("metadata.name is missing")
	case p == nil:
		return nil, fmt.Errorf("spec.policyName is %q, and there is no such %s", c.policyName, vap.PolicyKind)
	case p.err != nil:
		return nil, fmt.Errorf("its policy %s is broken: %s", c.policyName, located(p.document, p.err.Error()))
	}
	c.codeFile = sourceFileOf(p.document)
	var given []*unstructured.Unstructured
	isParameter := ParameterFilter([]manifest.Document{p.document})
	for _, d := range documents {
		if isParameter(d) {
			given = append(given, d.Object)
		}
	}
	binding, err := p.Bind(source, given, options.Environment)
	if err != nil {
		return nil, err
	}
	c.setNativePolicy(binding, binding.Action)
	// The parameters are part of each cache key, and so not of codeVersion.
	c.codeVersion = fingerprint(p.version, c.Key, options.NoShortcuts)
	c.Version = fingerprint(c.codeVersion, source.Object, given, binding.Resolution())
	return binding, nil
}
