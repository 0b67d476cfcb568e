package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// editKubeconfig writes a copy of Admin's kubeconfig with changes, and returns its path.
func (e *environment) editKubeconfig(edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) string {
	config, err := clientcmd.LoadFromFile(e.kube.Kubeconfig(testbed.Admin))
	require.NoError(e.t, err)
	edit(config.Clusters["test"], config.AuthInfos["test"])
	path := filepath.Join(e.t.TempDir(), "kubeconfig")
	require.NoError(e.t, clientcmd.WriteToFile(*config, path))
	return path
}

// pluginKubeconfig returns the flag for a kubeconfig whose credential plugin runs a script, and then prints Admin's token.
func (e *environment) pluginKubeconfig(script string, expires time.Time) string {
	const version = "client.authentication.k8s.io/v1"
	script += fmt.Sprintf(`; echo '{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q, "expirationTimestamp": %q}}'`,
		version, e.kube.Token, expires.Format(time.RFC3339))
	return "--kubeconfig=" + e.editKubeconfig(func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		user.Token = ""
		user.Exec = &clientcmdapi.ExecConfig{
			APIVersion: version, Command: "sh", Args: []string{"-c", script}, InteractiveMode: clientcmdapi.IfAvailableExecInteractiveMode,
		}
	})
}

func TestALoginMayTakeAsLongAsItNeeds(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/cm", bad))
	policies, later := env.policies(marked(onConfigMaps)), time.Now().Add(time.Hour)
	slow := env.pluginKubeconfig("sleep 6", later)
	doctor := env.launch("doctor", "doctor", policies, slow, "--listen=127.0.0.1:0")
	require.Equal(t, []string{"marked default/cm"}, summarize(auditOnce(t, raceBuild, policies, slow)))
	require.True(t, doctor.Wait().Success(), doctor.Log())

	failed := runCommand(t, raceBuild, "audit", policies, env.pluginKubeconfig("exit 7", later))
	require.Equal(t, 2, failed.ExitCode())
	require.Contains(t, failed.stderr, "cannot log in as the kubeconfig's user")
	require.Contains(t, failed.stderr, "exit code 7")
}

func TestALoginThatHangsIsAGap(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/cm", bad))
	// The credential has always expired, so each request needs a login.
	blocker := filepath.Join(env.sandbox.Dir, "blocker")
	pool := env.run(env.policies(marked(onConfigMaps)), env.pluginKubeconfig("while [ -e "+blocker+" ]; do sleep 0.2; done", time.Now()))
	pool.expect("marked default/cm")
	require.NoError(t, os.WriteFile(blocker, nil, 0o600))
	pool.expectGap("the kubeconfig's credential plugin has not finished", "marked default/cm stale")
	require.NoError(t, os.Remove(blocker))
	pool.expect("marked default/cm")
}

// The gateway checks the ID token, and serves the API server under a path prefix, as Rancher does.
func TestTheOIDCProviderRefreshesItsToken(t *testing.T) {
	env := newEnvironment(t)
	env.apply(configMap("default/cm", bad))
	idToken := func(expires time.Time) string {
		return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, expires.Unix())) + ".c2ln"
	}
	fresh := idToken(time.Now().Add(time.Hour))
	server, err := env.kube.ReverseProxy(testbed.Auditor)
	require.NoError(t, err)
	mux := http.NewServeMux()
	gateway := httptest.NewTLSServer(mux)
	t.Cleanup(gateway.Close)
	mux.HandleFunc("/clusters/one/", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+fresh {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.Header.Del("Authorization")
		http.StripPrefix("/clusters/one", server).ServeHTTP(w, r)
	})
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"token_endpoint": "http://%s/token", "access_token": "a", "id_token": %q, "refresh_token": "second"}`,
			r.Host, fresh)
	}))
	t.Cleanup(issuer.Close)
	kubeconfig := env.editKubeconfig(func(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		*cluster = clientcmdapi.Cluster{Server: gateway.URL + "/clusters/one", InsecureSkipTLSVerify: true}
		*user = clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{
			"idp-issuer-url": issuer.URL, "client-id": "kubectl", "id-token": idToken(time.Now().Add(-time.Hour)), "refresh-token": "first",
		}}}
	})

	found := auditOnce(t, raceBuild, env.policies(marked(onConfigMaps)), "--kubeconfig="+kubeconfig)
	require.Equal(t, []string{"marked default/cm"}, summarize(found))
	saved, err := os.ReadFile(kubeconfig)
	require.NoError(t, err)
	require.Contains(t, string(saved), "refresh-token: second", "kubectl needs the new refresh token")
}
