package charts

import (
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestOnlyAPoolThatWritesReportsMayDeleteThoseOfTheOtherAPI(t *testing.T) {
	const role = "/" + namespace + ":" + name + "-coordinator:old-reports"
	for standard, other := range map[string]string{"openreports": "wgpolicyk8s.io", "wgpolicy": "openreports.io"} {
		chart := render(t, "--set=settings.reports="+standard)
		rules := decode[rbacv1.ClusterRole](t, chart, "ClusterRole"+role).Rules
		require.Len(t, rules, 1)
		require.Equal(t, []string{other}, rules[0].APIGroups)
		require.Equal(t, []string{"list", "delete"}, rules[0].Verbs)
		require.Contains(t, chart, "ClusterRoleBinding"+role)
	}
	require.NotContains(t, render(t), "ClusterRole"+role)
	require.NotContains(t, render(t, "--set=settings.reports=wgpolicy,settings.write-status=false"), "ClusterRole"+role)
}
