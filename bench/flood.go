package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

const (
	floodObjects     = 400
	floodConstraints = 1000
	floodNamespaces  = 20
	floodTotal       = floodObjects * floodConstraints
)

// memoryUse is the memory of a pool after its first audit.
type memoryUse struct {
	cost
	redisBytes int64
}

// floodFindings compares the memory of two pools: in one no object violates a constraint, and in the other every
// object violates every constraint.
func floodFindings(ctx context.Context, r *scenarioRun) error {
	env, err := r.startEnvironment(ctx, newCluster(func() ([]json.RawMessage, error) {
		return configMaps(floodObjects, floodNamespaces, map[string]string{"present": "here"})
	}))
	if err != nil {
		return err
	}
	p, clean, err := env.startRequiringLabel(ctx, "present")
	if err != nil {
		return err
	}
	p.stop()
	p, flooded, err := env.startRequiringLabel(ctx, "absent")
	if err != nil {
		return err
	}
	r.record("first audit", cpuSeconds(flooded.cpu))
	r.record("peak RSS of the worker, with no finding", mebibytes(clean.busiest.PeakBytes))
	r.recordAgainst("peak RSS of the worker", mebibytes(flooded.busiest.PeakBytes), atMost(1.5*mebibytes(clean.busiest.PeakBytes).value))
	r.record("peak RSS of the coordinator", mebibytes(flooded.leaderPeak))
	r.record("Redis's memory for each finding", quantity{float64(flooded.redisBytes-clean.redisBytes) / floodTotal, "B"})
	for _, walk := range []struct {
		name     string
		filter   api.Filter
		limit    int
		findings int
	}{
		{"a page of 1,000", api.Filter{}, api.MaxLimit, floodTotal},
		{"a page of 100 in one namespace", api.Filter{Namespaces: []string{namespaceName(0)}}, 100, floodTotal / floodNamespaces},
	} {
		times, err := p.timePages(walk.filter, walk.limit, walk.findings)
		if err != nil {
			return err
		}
		r.record(walk.name+", median", milliseconds(percentile(times, 50)))
		r.recordAgainst(walk.name+", p99", milliseconds(percentile(times, 99)), atMost(50))
	}
	status, err := p.leader.url.Status()
	if err == nil && (status.Violations == nil || *status.Violations != floodTotal) {
		err = fmt.Errorf("%w: the status does not count %d", errDisagreement, floodTotal)
	}
	if err != nil {
		return err
	}
	return p.timeSearches()
}

// timeSearches times the searches that the web page makes.
func (p *pool) timeSearches() error {
	for _, search := range []struct {
		name     string
		filter   api.Filter
		times    int
		findings int
	}{
		{"the first search, which loads the index", api.Filter{}, 1, floodTotal},
		{"a search without a filter, slowest of 20", api.Filter{}, 20, floodTotal},
		{"a search for two words, slowest of 20", api.Filter{Search: "ABSENT " + namespaceName(0) + "/"}, 20, floodTotal / floodNamespaces},
	} {
		var slowest time.Duration
		for range search.times {
			began := time.Now()
			matches, err := remote.Decode[api.SearchResult](p.leader.url, api.SearchPath+"?limit=50&"+search.filter.Values().Encode())
			slowest = max(slowest, time.Since(began))
			if err != nil {
				return err
			} else if matches.Total != search.findings {
				return fmt.Errorf("%w: %s counts %d, and not %d", errDisagreement, search.name, matches.Total, search.findings)
			}
		}
		p.env.record(search.name, milliseconds(slowest))
	}
	used, err := p.cost()
	p.env.record("peak RSS of the coordinator, with the index", mebibytes(used.leaderPeak))
	return err
}

func (e *environment) startRequiringLabel(ctx context.Context, label string) (*pool, memoryUse, error) {
	constraints := make([]string, floodConstraints)
	for i := range constraints {
		constraints[i] = testConstraint(lacksLabel, fmt.Sprintf("rule-%d", i), onConfigMaps+`, namespaces: ["team-*"]`, label)
	}
	policies, err := e.writeTestConstraints(constraints...)
	if err != nil {
		return nil, memoryUse{}, err
	}
	p, err := e.start(ctx, poolSpec{workerCount: 1, policies: policies})
	if err != nil {
		return nil, memoryUse{}, err
	}
	used, costErr := p.cost()
	stored, redisErr := p.redis.UsedMemory(ctx)
	return p, memoryUse{used, stored}, errors.Join(costErr, redisErr)
}

// timePages reads every page, and checks that each finding comes once. A page's time ends with its last byte.
func (p *pool) timePages(filter api.Filter, limit, want int) (times []time.Duration, err error) {
	found := findingCounts{}
	for token, more := "", true; more; more = token != "" {
		began := time.Now()
		text, err := p.leader.url.GetOK(remote.PagePath(filter, limit, token))
		if err != nil {
			return nil, err
		}
		times = append(times, time.Since(began))
		var page api.Page
		if err := json.Unmarshal([]byte(text), &page); err != nil {
			return nil, err
		}
		found.add(page.Items...)
		token = page.Continue
	}
	if len(found) != want || found.total() != want {
		return nil, fmt.Errorf("%w: the pages hold %d, of which %d differ, and not %d", errDisagreement, found.total(), len(found), want)
	}
	return times, nil
}
