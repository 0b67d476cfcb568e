package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// Every object violates every constraint, which makes 400,000 findings.
const (
	triageNamespaces, triageOwners = 1000, 100
	triageObjects, triageRules     = 20_000, 20
	triageExemptions               = 1000
	// triageFixed of the constraints are made to pass, which gives the history 200,000 events.
	triageFixed = 10
)

func triageCluster() ([]json.RawMessage, error) {
	var objects []runtime.Object
	for i := range triageNamespaces {
		objects = append(objects, namespace(i, map[string]string{"team": fmt.Sprint("owner-", i%triageOwners)}))
	}
	for i := range triageObjects {
		app := fmt.Sprint("app-", i)
		objects = append(objects, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Namespace: namespaceName(i % triageNamespaces), Name: app,
			Labels: map[string]string{
				"app.kubernetes.io/name": app, "app.kubernetes.io/instance": app, "app.kubernetes.io/version": "1.24.3",
				"app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": app + "-4.11.2",
			},
		}})
	}
	return encode(objects)
}

// triagePolicies is one version of the scenario's policies.
type triagePolicies struct {
	// The first constraint has this severity, and the first fixed of them pass.
	severity string
	fixed    int
	// exemptNamespace is the number of the namespace that the first Exemption covers.
	exemptNamespace int
}

// documents has as many Exemptions by namespace, by name, by label and by a pattern.
func (t triagePolicies) documents() (documents []string) {
	for i := range triageRules {
		label, severity := "absent", []string{"high", "medium", "low", "info"}[i%4]
		if i < t.fixed {
			label = "helm.sh/chart"
		}
		if i == 0 {
			severity = t.severity
		}
		constraint := testConstraint(lacksLabel, fmt.Sprint("rule-", i), onConfigMaps+`, namespaces: ["team-*"]`, label)
		documents = append(documents,
			strings.Replace(constraint, "metadata: {", "metadata: {annotations: {shardkeeper.io/severity: "+severity+"}, ", 1))
	}
	for i := range triageExemptions {
		constraint := fmt.Sprintf("{kind: %s, name: rule-%d}", lacksLabel, i%triageRules)
		match := []string{
			"namespaces: [" + namespaceName(cmp.Or(i, t.exemptNamespace)) + "]", fmt.Sprint("name: app-", i),
			fmt.Sprintf("labelSelector: {matchLabels: {app.kubernetes.io/name: app-%d}}", i), fmt.Sprintf(`name: "app-%d*"`, 1000+i),
		}[i/triageRules%4]
		documents = append(documents, fmt.Sprintf(`{apiVersion: shardkeeper.io/v1alpha1, kind: Exemption, metadata: {name: e-%d},
			spec: {constraints: [%s], match: {%s}, reason: measured, expiresAt: "2999-01-01T00:00:00Z"}}`, i, constraint, match))
	}
	return documents
}

// measureTriage times pages among 400,000 findings and 1,000 Exemptions, and counts the evaluations that an edit of either causes.
func measureTriage(ctx context.Context, r *scenarioRun) error {
	env, err := r.startEnvironment(ctx, newCluster(triageCluster))
	if err != nil {
		return err
	}
	policies := triagePolicies{severity: "high", exemptNamespace: 900}
	paths, err := r.writeTestConstraints(policies.documents()...)
	if err != nil {
		return err
	}
	p, err := env.start(ctx, poolSpec{workerCount: 1, policies: paths, flags: []string{"--owner-key=team"}})
	if err != nil {
		return err
	}
	if err := p.awaitTotal(ctx, "", triageObjects*triageRules); err != nil {
		return err
	}
	if err := errors.Join(p.timeTriagedPages(), p.timeViewer(ctx)); err != nil {
		return err
	}
	for _, edit := range []struct {
		name, query string
		change      func()
		total       int
	}{
		{"a severity", "severity=critical", func() { policies.severity = "critical" }, triageObjects},
		{"an Exemption", "exemption=e-0&namespace=" + namespaceName(901), func() { policies.exemptNamespace = 901 },
			triageObjects / triageNamespaces},
	} {
		edit.change()
		if err := p.measureEdit(ctx, edit.name, policies, edit.query, edit.total); err != nil {
			return err
		}
	}
	policies.fixed = triageFixed
	if err := p.fillHistory(ctx, policies); err != nil {
		return err
	}
	used, err := p.cost()
	r.record("peak RSS of the coordinator", mebibytes(used.leaderPeak))
	return err
}

// awaitTotal waits until a search is complete, and counts so many findings.
func (p *pool) awaitTotal(ctx context.Context, query string, total int) error {
	return await(ctx, 20*time.Millisecond, p.processes, func() error {
		text, err := p.leader.url.GetOK(api.SearchPath + "?limit=1&" + query)
		if got := gjson.Get(text, "total").Int(); err == nil && (got != int64(total) || !gjson.Get(text, "complete").Bool()) {
			err = fmt.Errorf("%s counts %d, and not %d, or is incomplete", query, got, total)
		}
		return err
	})
}

// timeRequests records the median and the slowest of 50 requests, each of which must list something.
func (p *pool) timeRequests(name string, limit *target, request func() (string, error)) error {
	times := make([]time.Duration, 50)
	for i := range times {
		began := time.Now()
		text, err := request()
		if times[i] = time.Since(began); err != nil {
			return err
		} else if !gjson.Get(text, "items.0").Exists() && !gjson.Get(text, "workloads.0").Exists() &&
			!gjson.Get(text, "points.0").Exists() {
			return fmt.Errorf("%w: %s lists nothing", errDisagreement, name)
		}
	}
	p.env.record(name+", median", milliseconds(percentile(times, 50)))
	p.env.recordAgainst(name+", slowest of 50", milliseconds(percentile(times, 100)), limit)
	return nil
}

func (p *pool) timeTriagedPages() error {
	for _, request := range []struct {
		name, path string
		limit      *target
	}{
		{"a page of one severity", api.ViolationsPath + "?severity=low", atMost(50)},
		{"a page of one owner", api.ViolationsPath + "?owner=owner-7", atMost(50)},
		{"a page of exempt findings", api.ViolationsPath + "?exempt=true", atMost(50)},
		{"a page by age", api.ViolationsPath + "?exempt=false&sort=age", atMost(50)},
		{"a search of one owner, by severity", api.SearchPath + "?owner=owner-7&exempt=false&sort=severity", atMost(50)},
		{"a search of all that is not exempt", api.SearchPath + "?exempt=false", atMost(50)},
		{"the workloads to fix first", api.PrioritiesPath, nil},
		{"the list of Exemptions", api.ExemptionsPath, nil},
		{"the trend by owner", api.TrendPath + "?groupBy=owner", nil},
	} {
		if err := p.timeRequests(request.name, request.limit,
			func() (string, error) { return p.leader.url.GetOK(request.path) }); err != nil {
			return err
		}
	}
	return nil
}

// timeViewer asks a second coordinator, as a user who may list one namespace.
func (p *pool) timeViewer(ctx context.Context) error {
	const rbac = "rbac.authorization.k8s.io"
	metadata := "metadata: {name: reader, namespace: " + namespaceName(7) + "}"
	err := p.env.apply(ctx,
		`{apiVersion: `+rbac+`/v1, kind: Role, `+metadata+`, rules: [{apiGroups: [""], resources: [configmaps], verbs: [list]}]}`,
		`{apiVersion: `+rbac+`/v1, kind: RoleBinding, `+metadata+`, roleRef: {apiGroup: `+rbac+`, kind: Role, name: reader},
			subjects: [{apiGroup: `+rbac+`, kind: User, name: `+testbed.Limited+`}]}`)
	if err != nil {
		return err
	}
	standby, err := p.launch(ctx, "coordinator", "standby",
		append(p.leaderFlags(), "--leader-election-namespace=default", "--grant=api=rbac")...)
	if err != nil {
		return err
	}
	searchAs := func(user string) (string, error) {
		config, err := p.env.kube.RESTConfig(user)
		if err != nil {
			return "", err
		}
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, string(standby.url)+api.SearchPath, nil)
		request.Header.Set("Authorization", "Bearer "+config.BearerToken)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			return "", fmt.Errorf("%s: %s", response.Status, text)
		}
		return string(text), err
	}
	// An administrator's search loads the index.
	if err := testbed.Until(ctx, func() error { _, err := searchAs(testbed.Admin); return err }); err != nil {
		return err
	}
	began := time.Now()
	text, err := searchAs(testbed.Limited)
	p.env.record("a team's first search, with a review for each namespace", milliseconds(time.Since(began)))
	if want := triageObjects / triageNamespaces * triageRules; err != nil || gjson.Get(text, "total").Int() != int64(want) {
		return errors.Join(err, fmt.Errorf("%w: the team does not see %d findings", errDisagreement, want))
	}
	return p.timeRequests("a team's later searches", atMost(50), func() (string, error) { return searchAs(testbed.Limited) })
}

// measureEdit counts the cached verdicts too, since reusing one means that its object was looked at again.
func (p *pool) measureEdit(ctx context.Context, name string, policies triagePolicies, query string, want int) error {
	verdicts := func() (float64, error) {
		evaluated, evaluatedErr := total("shardkeeper_constraint_evaluations_total", p.workers...)
		reused, reusedErr := total("shardkeeper_constraint_hits_total", p.workers...)
		return evaluated + reused, errors.Join(evaluatedErr, reusedErr)
	}
	before, err := verdicts()
	if err != nil {
		return err
	}
	began := time.Now()
	if _, err := p.env.writeTestConstraints(policies.documents()...); err != nil {
		return err
	}
	if err := p.awaitTotal(ctx, query, want); err != nil {
		return err
	}
	p.env.record("an edit of "+name+" shows after", seconds(time.Since(began)))
	after, err := verdicts()
	p.env.recordAgainst("verdicts that it has worked out again", count(after-before), atMost(0))
	return err
}

// fillHistory checks that the history of the default size holds all the events of an edit.
func (p *pool) fillHistory(ctx context.Context, policies triagePolicies) error {
	since := time.Now().UTC().Format(time.RFC3339Nano)
	if _, err := p.env.writeTestConstraints(policies.documents()...); err != nil {
		return err
	}
	if err := p.awaitTotal(ctx, "", triageObjects*(triageRules-triageFixed)); err != nil {
		return err
	}
	text, err := p.leader.url.GetOK(api.HistoryPath + "?since=" + since)
	if err != nil {
		return err
	}
	events := strings.Count(text, `{"type":"resolved"`)
	p.env.recordAgainst("events in the history", count(events), atLeast(triageObjects*triageFixed))
	stored, err := p.redis.Do(ctx, "HGET", "shardkeeper:{default}:journal", "bytes").Int()
	p.env.record("of --history-size, for each event", quantity{float64(stored) / float64(events), "B"})
	return err
}
