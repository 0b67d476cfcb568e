package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

func timePreviews(ctx context.Context, r *scenarioRun) error {
	p, err := r.startSteady(ctx)
	if err != nil {
		return err
	}
	r.record("the first audit", seconds(p.took))
	current := manifest.ReadPaths(r.policies, nil).Documents
	templates := manifest.ReadPaths([]string{testTemplatesPath()}, nil).Documents
	for _, change := range []struct {
		name      string
		documents []string
	}{
		{"a new constraint on Pods", append(textsOf(templates), testConstraint(lacksLabel, "previewed", onPods, "absent"))},
		{"a new referential constraint", append(textsOf(templates),
			testConstraint(sharesLabel, "previewed", onIngresses, "app"), testConstraint(lacksLabel, "previewed", onIngresses, "absent"))},
		{"another action for every constraint", textsOf(withOtherActions(current))},
	} {
		path, err := r.sandbox.Write("proposal.yaml", []byte(joinDocuments(change.documents)))
		if err != nil {
			return err
		}
		listed, err := p.env.kube.Requests("list", "pods")
		if err != nil {
			return err
		}
		began := time.Now()
		result, err := p.preview(ctx, path)
		took := time.Since(began)
		if err != nil {
			return fmt.Errorf("%s: %w", change.name, err)
		}
		listedAfter, err := p.env.kube.Requests("list", "pods")
		if err != nil {
			return err
		}
		r.recordAgainst(change.name, seconds(took), atMost(p.took.Seconds()))
		r.recordAgainst("  lists of Pods", count(len(listedAfter)-len(listed)), atMost(0))
		r.record("  objects", count(result.Objects))
		r.record("  findings added", count(result.Totals.Added))
		if err := p.agreesAfter(ctx, result, current, manifest.ReadPaths([]string{path}, nil).Documents); err != nil {
			return fmt.Errorf("%s: %w", change.name, err)
		}
	}
	return nil
}

func textsOf(documents []manifest.Document) (texts []string) {
	for _, d := range documents {
		// Marshalling cannot fail: the object was decoded from JSON or YAML.
		text, _ := json.Marshal(d.Object.Object)
		texts = append(texts, string(text))
	}
	return texts
}

// withOtherActions returns the constraints, edited so that each of their findings changes.
func withOtherActions(documents []manifest.Document) (edited []manifest.Document) {
	for _, d := range documents {
		d.Object = d.Object.DeepCopy()
		if spec, ok := d.Object.Object["spec"].(map[string]any); ok && d.Object.GroupVersionKind().Group == policy.ConstraintGroup {
			action := "warn"
			if spec["enforcementAction"] == action {
				action = "deny"
			}
			spec["enforcementAction"] = action
			edited = append(edited, d)
		}
	}
	return edited
}

func (p *pool) preview(ctx context.Context, path string) (result preview.Result, err error) {
	output, err := exec.CommandContext(ctx, p.env.shardkeeper, "preview", "--server", string(p.leader.url),
		"--fail-on=nothing", "-o=json", "-f", path).Output()
	if err != nil {
		return result, fmt.Errorf("preview: %w\n%s", err, output)
	}
	return result, json.Unmarshal(output, &result)
}

// agreesAfter compares the pool's findings, changed as a preview says, with a fresh audit under the changed policies.
func (p *pool) agreesAfter(ctx context.Context, result preview.Result, current, proposed []manifest.Document) error {
	kept := slices.DeleteFunc(slices.Clone(current), func(d manifest.Document) bool {
		return slices.ContainsFunc(proposed, func(other manifest.Document) bool {
			return other.Object.GetKind() == d.Object.GetKind() && other.Object.GetName() == d.Object.GetName()
		})
	})
	path, err := p.env.sandbox.Write("applied.yaml", []byte(joinDocuments(textsOf(slices.Concat(kept, proposed)))))
	if err != nil {
		return err
	}
	want, _, err := p.env.audit(ctx, []string{path}, "--kubeconfig", p.env.kubeconfig())
	if err != nil {
		return err
	}
	got, err := p.findings()
	if err != nil {
		return err
	}
	want.add(result.Removed...)
	got.add(result.Added...)
	return agree(want, got)
}
