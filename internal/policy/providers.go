package policy

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/engine"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
	"github.com/shardkeeper/shardkeeper/internal/policy/inventory"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

// providerAccess is what the constraints of one Set may ask of Providers.
type providerAccess struct {
	// providers is nil if refusal is set, and in a trial.
	providers *externaldata.Providers
	refusal   error
	// version changes with any Provider. A template can compute a Provider's name, so it may depend on each.
	version object.Digest
	ttl     time.Duration
	// defined means that there is a Provider, valid or not.
	defined bool
	// allowSecrets means that templates could send Secrets anywhere already, with http.send.
	allowSecrets bool
}

// addProviders must come before the constraints are added. A broken Provider is a gap only for those that call it.
func (s *Set) addProviders(client *externaldata.Client, documents []manifest.Document, options Options) {
	specs := map[string]externaldata.Spec{}
	for _, document := range documents {
		var parsed struct {
			Spec externaldata.Spec `json:"spec"`
		}
		unknown, err := strict.Decode(map[string]any{"spec": document.Object.Object["spec"]}, &parsed)
		if err := cmp.Or(err, parsed.Spec.Validate()); err != nil {
			s.note(finding.PolicyInvalid, document, "every call to it fails: %v", err)
			continue
		}
		if unknown != nil {
			s.note(finding.PolicyWarning, document, "ignored, as by Gatekeeper: %v", unknown)
		}
		specs[document.Object.GetName()] = parsed.Spec
	}
	s.access = providerAccess{
		version: fingerprint(specs), ttl: options.ExternalDataTTL, defined: len(documents) > 0, allowSecrets: options.AllowNetwork,
	}
	switch {
	case !options.EnableExternalData:
		s.access.refusal = errors.New("its template calls external_data, and --enable-external-data is false")
	case client == nil:
		s.access.refusal = errors.New("its template calls external_data, and no provider is ever called for a preview or for verify")
	default:
		s.access.providers = client.Providers(specs, externaldata.Options{TTL: options.ExternalDataTTL, WholeCalls: options.NoShortcuts})
	}
}

// Providers returns the valid Providers, or nil if none may be called.
func (s *Set) Providers() *externaldata.Providers { return s.access.providers }

// bindProviders takes the result of loading a constraint, and returns why it cannot be evaluated.
func (c *Constraint) bindProviders(access providerAccess, loadErr error) error {
	if c.access = access; loadErr != nil || !c.Needs.ExternalData {
		return loadErr
	}
	c.Version, c.codeVersion = fingerprint(c.Version, access.version), fingerprint(c.codeVersion, access.version)
	return access.refusal
}

// NewSession begins the evaluation of one object, for a constraint with Needs.ExternalData. Evaluate must be given
// the context of Session.Attempt, and its Verdict counts only as far as Session.Outcome allows.
func (c *Constraint) NewSession(notify func()) *externaldata.Session {
	return c.access.providers.NewSession(notify)
}

// CachesAnswers reports whether the answers that a constraint with Needs.ExternalData gets have a TTL.
func (c *Constraint) CachesAnswers() bool { return c.access.ttl > 0 }

// MayQuoteProviders reports whether the constraint's findings can hold a provider's keys or answers.
// Those of a broken constraint come from an earlier version, and what that one called is unknown.
func (c *Constraint) MayQuoteProviders() bool {
	return c.Needs.ExternalData || (c.Err != nil && c.access.defined)
}

// ProviderGap is the gap for an object on which the constraint has met a failure.
func (c *Constraint) ProviderGap(failure externaldata.Failure) finding.Problem {
	return finding.Gap(failure.Code, c.Subject(), "some objects are not evaluated: %s", failure.Message)
}

// guardSecrets refuses the calls of an evaluation that can read the contents of a Secret. It takes an audited object's
// review, and covers the objects that are generated from it too.
func (c *Constraint) guardSecrets(ctx context.Context, review *Review) context.Context {
	if !c.Needs.ExternalData || c.access.allowSecrets {
		return ctx
	}
	secrets := object.Resource{Kind: object.SecretKind(), Namespaced: true}
	isSecret := review.Kind().GroupKind() == secrets.GroupKind()
	exposed := isSecret && len(c.expansions.For(review.Kind())) > 0
	for _, kind := range append(c.expansions.Descendants(review.Kind()), review.Kind()) {
		// These are the reads of the code itself, so that --no-shortcuts refuses the same calls.
		reads := c.analyse(kind)
		exposed = exposed || (isSecret && hasSecretContents(reads.Results.Field(engine.FieldObject))) ||
			(c.Needs.ReadsInventoryOf(secrets) && hasSecretContents(inventory.ObjectMask(reads.Inventory, secrets)))
	}
	if !exposed {
		return ctx
	}
	return externaldata.Forbid(ctx, externaldata.Failure{
		Code:    finding.SecretsNotAllowed,
		Message: "it can read the contents of Secrets, and so may call a provider only with --allow-network-builtins",
	})
}

// resultWithProviders is cachedResult for code that calls external_data. A result lasts as long as the answers behind it.
func (c *Constraint) resultWithProviders(ctx context.Context, review *Review) (result engine.Result, cached bool) {
	session := externaldata.FromContext(ctx)
	if session == nil || externaldata.IsForbidden(ctx) {
		return c.run(ctx, review, nil), false
	}
	reads := c.analyse(review.Kind())
	passKey, resultKey := c.verdictKey('p', reads, reads.Passing, review, nil), c.verdictKey('r', reads, reads.Results, review, nil)
	for _, key := range []verdictKey{passKey, resultKey} {
		if result, cached = c.verdicts.get(key); cached && session.Reuse(result.Expires) {
			return result, true
		}
	}
	result = c.run(ctx, review, reads)
	outcome := session.Outcome()
	switch result.Expires = outcome.Expires; {
	case result.Aborted || outcome.WaitsFor != "" || outcome.Failure != externaldata.Failure{}:
	case len(result.Violations) > 0:
		c.verdicts.put(resultKey, result)
	default:
		c.verdicts.put(passKey, result)
	}
	return result, false
}
