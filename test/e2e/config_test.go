package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestAConfigOutsideTheUsualNamespaceIsObeyedOrAGap(t *testing.T) {
	s := newEnvironment(t)
	excluding := func(home, excluded string) string {
		return strings.Replace(config(`match: [{excludedNamespaces: [`+excluded+`], processes: ["*"]}]`), "gatekeeper-system", home, 1)
	}
	s.apply(append(policyCRDs("Marked"), namespace("cattle", good), namespace("tenant", good))...)
	s.apply(marked(onConfigMaps), excluding("cattle", "default"), configMap("default/a", bad), configMap("tenant/b", bad))
	found, told := s.start("run", "found"), s.start("run", "told", "--gatekeeper-namespace=cattle")
	found.expectGap("Config/cattle/config: ignored, with its exclusions and sync list", "marked default/a", "marked tenant/b")
	told.expect("marked tenant/b")

	s.apply(excluding("tenant", "tenant"), objectYAML("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "gatekeeper", good,
		`webhooks: [{name: validation.gatekeeper.sh, sideEffects: None, admissionReviewVersions: [v1],
			clientConfig: {service: {namespace: cattle, name: webhook}}}]`))
	for _, pool := range []*member{found, told} {
		pool.awaitNote("Config/tenant/config: ignored: Gatekeeper's namespace is cattle")
		pool.expect("marked tenant/b")
	}

	once := s.launch("audit", "audit", s.kubeconfig())
	require.Equal(t, 1, once.Wait().ExitCode(), once.Log())
	require.Contains(t, once.Log(), "Gatekeeper's namespace is cattle")
	require.Contains(t, once.Log(), "1 violation")

	// A role that may read Configs in one namespace alone is told what it cannot see.
	const rbac = "rbac.authorization.k8s.io"
	s.apply(
		grant(allow("list, watch", "", "configmaps"), allow("list, watch", "templates.gatekeeper.sh", `"*"`),
			allow("list, watch, patch", "constraints.gatekeeper.sh", `"*"`)),
		objectYAML(rbac+"/v1", "Role", "gatekeeper-system/configs", good, "rules: ["+allow("list, watch", "config.gatekeeper.sh", "configs")+"]"),
		objectYAML(rbac+"/v1", "RoleBinding", "gatekeeper-system/configs", good,
			"roleRef: {apiGroup: "+rbac+", kind: Role, name: configs}", "subjects: [{apiGroup: "+rbac+", kind: User, name: limited}]"))
	s.user = testbed.Limited
	limited := s.start("run", "limited")
	limited.expect("marked default/a", "marked tenant/b")
	limited.awaitNote("only gatekeeper-system is searched")
}
