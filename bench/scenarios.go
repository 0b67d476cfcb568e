package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

type scenario struct {
	name, about string
	run         func(context.Context, *scenarioRun) error
}

func allScenarios() []scenario {
	return []scenario{
		{"files", "an audit of files, with and without shortcuts", auditFiles},
		{"cold", "a first audit from the API server, beside Gatekeeper, --baseline or --no-shortcuts", auditCold},
		{"languages", "a first audit under Pod Security and under admission policies, against the constraints", compareLanguages},
		{"changes", "the time from a change to its finding, at --rate", timeChanges},
		{"ripples", "the same for a delete, a Namespace's label and a clash in the inventory", timePropagation},
		{"status", "what an update of a Pod's status costs", updateStatuses},
		{"quiet", "what a quiet cluster costs", measureIdle},
		{"edit", "what an edit of one constraint costs", editConstraint},
		{"preview", "previews of new and edited constraints", timePreviews},
		{"join", "the load that moves when a worker joins seven", joinSeven},
		{"handover", "what a leaving, joining or crashing member delays, at --rate", timeHandovers},
		{"starved", "workers that are short of CPU", starveWorkers},
		{"soak", "whether memory, goroutines and Redis's keys stay flat, at --rate for --window", soak},
		{"findings", "400,000 findings", floodFindings},
		{"triage", "pages, edits and history with 400,000 findings and 1,000 Exemptions", measureTriage},
		{"skew", "four workers against one, with 20,000 Pods in one namespace, and in one workload", skewPods},
		{"requests", "load on the API server with 200 CRDs and 1,000 namespaces", countRequests},
		{"replication", "feeding OPA, beside kube-mgmt if it is given", replicate},
		{"opa-churn", "lag, CPU and decisions with 10,000 Pods at 50 changes a second: snapshots, deltas and push", churnOPAs},
		{"slow-opa", "feeding an OPA that takes 2 s for each request", feedSlowOPA},
		{"growth", "a first audit of the large cluster, against the small one", measureGrowth},
		{"scale", "eight workers against one, on the large cluster", scaleOut},
		{"million", "a first audit of copies of the large cluster, which a stand-in for the API server replays", auditReplayed},
	}
}

// chooseScenarios returns all scenarios if no name is given.
func chooseScenarios(names []string) ([]scenario, error) {
	all := allScenarios()
	if len(names) == 0 {
		return all, nil
	}
	var chosen []scenario
	for _, name := range names {
		i := slices.IndexFunc(all, func(s scenario) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no scenario %q; these exist:\n%s", name, describeScenarios())
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

func describeScenarios() string {
	var text strings.Builder
	for _, s := range allScenarios() {
		fmt.Fprintf(&text, "  %-12s %s\n", s.name, s.about)
	}
	return text.String()
}
