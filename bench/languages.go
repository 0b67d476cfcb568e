package main

import (
	"context"
	"fmt"
	"time"
)

const admissionPolicyCount = 40

// compareLanguages sets the first audit under Kubernetes' own policies against that under the constraints.
func compareLanguages(ctx context.Context, r *scenarioRun) error {
	env, err := r.startEnvironment(ctx, r.small)
	if err != nil {
		return err
	}
	constraints, err := env.runFirstAudit(ctx, poolSpec{})
	if err != nil {
		return err
	}
	r.record("constraints", cpuSeconds(constraints.cpu))
	admission := r.admissionPolicies
	if len(admission) == 0 {
		path, err := r.sandbox.Write("admission.yaml", []byte(joinDocuments(generateAdmissionPolicies())))
		if err != nil {
			return err
		}
		admission = []string{path}
	}
	for _, language := range []struct {
		name  string
		spec  poolSpec
		limit float64
	}{
		{"Pod Security at restricted", poolSpec{policies: []string{}, flags: []string{"--pod-security=restricted"}}, 0.5},
		{"admission policies", poolSpec{policies: admission}, 1},
	} {
		cpu, findings, err := env.auditUnder(ctx, language.spec)
		if err != nil {
			return fmt.Errorf("%s: %w", language.name, err)
		}
		r.record(language.name, cpuSeconds(cpu))
		r.record("  findings", count(findings))
		r.recordAgainst("  CPU against that of the constraints", ratio(cpu, constraints.cpu), atMost(language.limit))
	}
	return nil
}

// auditUnder is runFirstAudit for other policies than those of --policies.
func (e *environment) auditUnder(ctx context.Context, spec poolSpec) (cpu time.Duration, findings int, err error) {
	want, _, err := e.audit(ctx, spec.policies, append([]string{"--kubeconfig", e.kubeconfig(), noShortcuts}, spec.flags...)...)
	if err != nil {
		return 0, 0, err
	}
	p, err := e.start(ctx, spec)
	if err != nil {
		return 0, 0, err
	}
	defer p.stop()
	used, err := p.cost()
	if err != nil {
		return 0, 0, err
	}
	return used.cpu, want.total(), p.agreesWith(want)
}

// generateAdmissionPolicies returns policies of the usual sorts, with their bindings: each check once for Pods, and once for workloads.
func generateAdmissionPolicies() (documents []string) {
	checks := []string{
		`!c.image.endsWith(':latest') && c.image.contains(':')`,
		`['registry.example.com/', 'registry.k8s.io/'].exists(prefix, c.image.startsWith(prefix))`,
		`!c.?securityContext.?privileged.orValue(false)`,
		`!c.?securityContext.?allowPrivilegeEscalation.orValue(true)`,
		`c.?securityContext.?readOnlyRootFilesystem.orValue(false)`,
		`c.?securityContext.?runAsUser.orValue(1) != 0`,
		`c.?securityContext.?runAsNonRoot.orValue(variables.pod.?securityContext.?runAsNonRoot.orValue(false))`,
		`'ALL' in c.?securityContext.?capabilities.?drop.orValue([])`,
		`c.?securityContext.?capabilities.?add.orValue([]).all(added, added == 'NET_BIND_SERVICE')`,
		`c.?resources.?limits.?memory.hasValue()`,
		`quantity(c.?resources.?limits.?cpu.orValue('0')).isLessThan(quantity('4'))`,
		`c.?resources.?requests.?cpu.hasValue()`,
		`has(c.readinessProbe)`,
		`has(c.livenessProbe)`,
		`c.?ports.orValue([]).all(port, !has(port.hostPort))`,
		`c.?env.orValue([]).all(e, !e.name.matches('(?i)password|token') || !has(e.value))`,
		`!variables.pod.?hostNetwork.orValue(false) && !variables.pod.?hostPID.orValue(false)`,
		`variables.pod.?volumes.orValue([]).all(v, !has(v.hostPath))`,
		`variables.pod.?serviceAccountName.orValue('default') != 'default'`,
		`object.metadata.?labels.?owner.hasValue() || namespaceObject.metadata.?labels.?owner.hasValue()`,
	}
	const policy = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p%[1]d}, spec: {
  matchConstraints: {resourceRules: [{%[2]s, apiVersions: [v1], operations: [CREATE, UPDATE]}]},
  variables: [{name: pod, expression: %[3]s},
    {name: failing, expression: "(variables.pod.containers + variables.pod.?initContainers.orValue([])).filter(c, !(%[4]s))"}],
  validations: [{expression: size(variables.failing) == 0,
    messageExpression: "'these containers fail check %[1]d: ' + variables.failing.map(c, string(c.name)).join(', ')"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: b%[1]d},
  spec: {policyName: p%[1]d, validationActions: [Deny]}}`
	for i := range admissionPolicyCount {
		resources, pod := `apiGroups: [""], resources: [pods]`, "object.spec"
		if i >= len(checks) {
			resources, pod = "apiGroups: [apps], resources: [deployments, statefulsets, daemonsets]", "object.spec.template.spec"
		}
		documents = append(documents, fmt.Sprintf(policy, i, resources, pod, checks[i%len(checks)]))
	}
	return documents
}
