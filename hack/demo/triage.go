package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// exemptionTime is long enough to look at the Exemption, and short enough to wait for its end.
const exemptionTime = 10 * time.Second

// startChat stands in for the Slack channel of the team payments, until the program ends. It returns the file for --notifications.
func (d *demo) startChat() (string, error) {
	d.messages = make(chan string, 100)
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var message struct{ Text string }
		if json.NewDecoder(r.Body).Decode(&message) == nil {
			select {
			case d.messages <- message.Text:
			default:
			}
		}
	}))
	return d.bed.Write("notifications.yaml", fmt.Appendf(nil,
		`{groupWait: 100ms, pageURL: "http://%s/", targets: [{name: payments, match: {owners: [payments]}, slack: {url: %q}}]}`,
		d.server, chat.URL))
}

// awaitMessage prints the next message, which must have a text.
func (d *demo) awaitMessage(ctx context.Context, text string) error {
	select {
	case message := <-d.messages:
		fmt.Printf("In the channel of payments:\n  | %s\n", strings.ReplaceAll(message, "\n", "\n  | "))
		if !strings.Contains(message, text) {
			return fmt.Errorf("the message lacks %q", text)
		}
		return nil
	case <-time.After(testbed.WaitTimeout):
		return fmt.Errorf("no message says %q", text)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// showOnce prints a command's output as soon as that has a text.
func (d *demo) showOnce(ctx context.Context, text string, command ...string) error {
	return testbed.Until(ctx, func() error {
		output, err := d.ask(ctx, command...)
		if err == nil && !strings.Contains(output, text) {
			return fmt.Errorf("%s does not say %q:\n%s", command[0], text, output)
		} else if err == nil {
			fmt.Printf("$ shardkeeper %s\n%s", strings.Join(command, " "), output)
		}
		return err
	})
}

func (d *demo) installExemptions(ctx context.Context) error {
	crd, err := read(filepath.Join(testbed.Root(), "charts", "shardkeeper", "crds"))
	if err != nil {
		return err
	}
	return d.kube.Apply(ctx, crd...)
}

// appear starts the worked example of docs/triage.md.
func (d *demo) appear(ctx context.Context) (err error) {
	say("A finding appears, and its owner is told: applying examples/triage/billing.yaml")
	if err := d.awaitMessage(ctx, "the first audit has finished"); err != nil {
		return err
	}
	if d.billing, err = read(example("triage/billing.yaml")); err != nil {
		return err
	}
	if err := d.kube.Apply(ctx, d.billing...); err != nil {
		return err
	}
	if err := d.showOnce(ctx, "invoices", "violations", "--owner", "payments"); err != nil {
		return err
	}
	return d.awaitMessage(ctx, "New findings on Pod billing/invoices")
}

// exempt looks at the Exemption before it shortens that, so that a slow machine does not miss it.
func (d *demo) exempt(ctx context.Context) error {
	say("It is exempted: applying examples/triage/exemption.yaml")
	exemption, err := read(example("triage/exemption.yaml"))
	if err != nil {
		return err
	}
	if err := d.kube.Apply(ctx, exemption...); err != nil {
		return err
	}
	if err := d.showOnce(ctx, "0 violations and 1 exempt", "violations", "--owner", "payments"); err != nil {
		return err
	}
	if err := d.showOnce(ctx, "legacy-billing", "exemptions"); err != nil {
		return err
	}
	say(fmt.Sprintf("The exemption expires: moving its end to %s from now, and waiting", exemptionTime))
	end := time.Now().Add(exemptionTime).UTC().Format(time.RFC3339)
	if err := unstructured.SetNestedField(exemption[0].Object, end, "spec", "expiresAt"); err != nil {
		return err
	}
	if err := d.kube.Apply(ctx, exemption...); err != nil {
		return err
	}
	if err := d.awaitMessage(ctx, "no longer exempt"); err != nil {
		return err
	}
	return d.showOnce(ctx, "1 expired", "exemptions")
}

func (d *demo) replace(ctx context.Context) error {
	say("It is fixed: replacing the Pod with one that has no hostNetwork")
	pod := d.billing[len(d.billing)-1]
	if err := d.kube.Delete(ctx, pod); err != nil {
		return err
	}
	unstructured.RemoveNestedField(pod.Object, "spec", "hostNetwork")
	if err := d.kube.Apply(ctx, pod); err != nil {
		return err
	}
	if err := d.awaitMessage(ctx, "Resolved on Pod billing/invoices"); err != nil {
		return err
	}
	return d.showOnce(ctx, "1 violation fixed", "trend", "--owner", "payments")
}
