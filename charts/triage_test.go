package charts

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/shardkeeper/shardkeeper/internal/api"
)

func TestAnInstallTellsATeamOfItsFindingsAndObeysExemptions(t *testing.T) {
	c := newCluster(t)
	var messages sync.Map
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		messages.Store(string(body), true)
	}))
	t.Cleanup(chat.Close)
	awaitMessage := func(text string) {
		c.eventually(func() error {
			for message := range messages.Range {
				if strings.Contains(message.(string), text) {
					return nil
				}
			}
			return fmt.Errorf("no message says %q", text)
		})
	}
	c.applyExamples("cluster")
	c.apply(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: shop, name: developer}}`)
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: chat}, stringData: {url: %q}}`, namespace,
		chat.URL))
	c.install(values(t, smallPool), values(t, `
settings: {owner-key: team}
auth: {grants: [api=rbac]}
notifications:
  secret: chat
  config:
    groupWait: 100ms
    targets: [{name: payments, match: {owners: [payments]}, slack: {urlFile: /etc/shardkeeper/notifications/url}}]`),
		`--set-file=policies.files.policy\.yaml=../examples/triage/policy.yaml`)
	awaitMessage("the first audit has finished")
	c.apply(readText(t, inCheckout("examples", "triage", "billing.yaml")))
	awaitMessage("New findings on Pod billing/invoices")

	pool, token := c.api(), c.tokenOf("developer")
	awaitSeen := func(query string, want int) {
		c.eventually(func() error {
			page, err := get[api.Page](pool.client, pool.url+api.ViolationsPath+"?"+query, token)
			if err == nil && (len(page.Items) != want || !page.Complete) {
				err = fmt.Errorf("for %s, the developer gets %+v", query, page)
			}
			return err
		})
	}
	awaitSeen("", 0)
	c.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: billing, name: reader},
		rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}`)
	c.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: billing, name: reader},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader},
		subjects: [{kind: ServiceAccount, namespace: shop, name: developer}]}`)
	awaitSeen("owner=payments&severity=high&exempt=false", 1)
	c.apply(readText(t, inCheckout("examples", "triage", "exemption.yaml")))
	awaitSeen("exemption=legacy-billing", 1)
	c.awaitDoctor()
}
