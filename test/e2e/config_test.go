package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestAConfigOutsideTheUsualNamespaceIsObeyedOrAGap(t *testing.T) {
	env := newEnvironment(t)
	excluding := func(namespaceName, excluded string) string {
		return strings.Replace(config(`match: [{excludedNamespaces: [`+excluded+`], processes: ["*"]}]`),
			"gatekeeper-system", namespaceName, 1)
	}
	env.apply(append(policyCRDs("Marked"), namespace("cattle", good), namespace("tenant", good))...)
	env.apply(marked(onConfigMaps), excluding("cattle", "default"), configMap("default/a", bad), configMap("tenant/b", bad))
	found := env.start("run", "found")
	told := env.start("run", "told", "--gatekeeper-namespace=cattle")
	found.expectGap("Config/cattle/config: ignored, with its exclusions and sync list", "marked default/a", "marked tenant/b")
	told.expect("marked tenant/b")

	env.apply(excluding("tenant", "tenant"),
		objectYAML("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "gatekeeper", good,
			`webhooks: [{name: validation.gatekeeper.sh, sideEffects: None, admissionReviewVersions: [v1],
			clientConfig: {service: {namespace: cattle, name: webhook}}}]`))
	for _, pool := range []*member{found, told} {
		pool.awaitNote("Config/tenant/config: ignored: Gatekeeper's namespace is cattle")
		pool.expect("marked tenant/b")
	}

	once := env.launch("audit", "audit", env.kubeconfig())
	require.Equal(t, 1, once.Wait().ExitCode(), once.Log())
	require.Contains(t, once.Log(), "Gatekeeper's namespace is cattle")
	require.Contains(t, once.Log(), "1 violation")

	// A role that may read Configs in only one namespace gets a note that says so.
	const rbac = "rbac.authorization.k8s.io"
	env.apply(
		grant(allow("list, watch", "", "configmaps"), allow("list, watch", "templates.gatekeeper.sh", `"*"`),
			allow("list, watch, patch", "constraints.gatekeeper.sh", `"*"`),
			allow("list, watch", admissionGroup, "validatingadmissionpolicies, validatingadmissionpolicybindings")),
		objectYAML(rbac+"/v1", "Role", "gatekeeper-system/configs", good,
			"rules: ["+allow("list, watch", "config.gatekeeper.sh", "configs")+"]"),
		objectYAML(rbac+"/v1", "RoleBinding", "gatekeeper-system/configs", good,
			"roleRef: {apiGroup: "+rbac+", kind: Role, name: configs}", "subjects: [{apiGroup: "+rbac+", kind: User, name: limited}]"))
	env.user = testbed.Limited
	limited := env.start("run", "limited")
	limited.expect("marked default/a", "marked tenant/b")
	limited.awaitNote("only gatekeeper-system is searched")
}
