package charts

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
)

func TestOnlyCoordinatorsThatExportGetTheVolumeAndSidecars(t *testing.T) {
	const export = `export: {volume: {persistentVolumeClaim: {claimName: mine}}, sidecars: [{name: reader, image: reader}]}`
	for _, on := range []bool{false, true} {
		chart := render(t, values(t, export), fmt.Sprint("--set=settings.enable-violation-export=", on))
		require.Equal(t, on, chart["ClusterRole/"+namespace+":"+name+"-coordinator:export"] != nil)
		for _, component := range []string{"coordinator", "worker", "redis"} {
			pod := decode[appsv1.Deployment](t, chart, "Deployment/"+name+"-"+component).Spec.Template.Spec
			if !on || component != "coordinator" {
				require.Len(t, pod.Containers, 1)
				require.NotContains(t, pod.String(), "tmp-violations")
				require.Nil(t, pod.SecurityContext.FSGroup)
				continue
			}
			volume := pod.Volumes[0]
			require.Equal(t, []string{"coordinator", "reader", "tmp-violations", "mine"},
				[]string{pod.Containers[0].Name, pod.Containers[1].Name, volume.Name, volume.PersistentVolumeClaim.ClaimName})
			mount := pod.Containers[0].VolumeMounts[len(pod.Containers[0].VolumeMounts)-1]
			require.Equal(t, "tmp-violations /tmp/violations false", fmt.Sprint(mount.Name, " ", mount.MountPath, " ", mount.ReadOnly))
			require.Equal(t, pod.SecurityContext.RunAsGroup, pod.SecurityContext.FSGroup)
		}
	}
}

func TestAnInstallWithoutGatekeeperExportsViolations(t *testing.T) {
	c := newCluster(t)
	c.applyExamples("cluster")
	c.install(values(t, `
settings: {enable-violation-export: true, manage-crds: true, gatekeeper-namespace: `+namespace+`, audit-interval: 1}
coordinator: {replicas: 1}
worker: {replicas: 1}
autoscaling: {mode: none}`))
	c.applyExamples("policies")
	c.eventually(func() error {
		if output, err := c.exec("shardkeeper", "doctor"); err == nil || !strings.Contains(output, "has no such Connection") {
			return fmt.Errorf("doctor does not miss the Connection: %s", output)
		}
		return nil
	})

	// The stand-in for the kubelet cannot rewrite a path in a Connection.
	folder := t.TempDir()
	c.apply(fmt.Sprintf(`{apiVersion: connection.gatekeeper.sh/v1alpha1, kind: Connection,
		metadata: {namespace: %s, name: audit-connection},
		spec: {driver: disk, config: {path: %q, maxAuditResults: 1}}}`, namespace, folder))
	c.eventually(func() error {
		paths, _ := filepath.Glob(filepath.Join(folder, "audit-channel", "*.log"))
		if len(paths) != 1 {
			return fmt.Errorf("the passes are %v", paths)
		}
		text, err := os.ReadFile(paths[0])
		if err == nil && !strings.Contains(string(text), `"resourceName":"cart-0"`) {
			err = fmt.Errorf("the pass is %s", text)
		}
		return err
	})
	require.Contains(t, c.awaitDoctor(), "the leader must be able to write to "+folder)
}
