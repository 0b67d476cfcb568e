package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// image is the result of following the Dockerfile without a container engine. This machine's Go and certificates
// stand in for the base image of the build stage.
type image struct {
	root, workdir    string
	user, entrypoint string
	base, path       string
}

func followDockerfile(t *testing.T, runs bool) (built image) {
	text, err := os.ReadFile(filepath.Join(testbed.Root(), "Dockerfile"))
	require.NoError(t, err)
	var first image
	for line := range strings.Lines(strings.ReplaceAll(string(text), "\\\n", "")) {
		instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		words := strings.Fields(rest)
		here := filepath.Join(built.root, built.workdir)
		switch instruction {
		case "FROM":
			first = built
			built = image{root: t.TempDir(), base: words[0]}
		case "WORKDIR":
			built.workdir = rest
			require.NoError(t, os.MkdirAll(filepath.Join(built.root, rest), 0o755))
		case "COPY":
			from := testbed.Root()
			to := filepath.Join(here, words[len(words)-1])
			if words[0] == "--from=build" {
				if !runs {
					continue
				}
				words = words[1:]
				from = "/"
				if strings.HasPrefix(words[0], first.workdir) {
					from = first.root
				}
			}
			shell(t, from, fmt.Sprintf("mkdir -p %s; cp -RL ./%s %s", filepath.Dir(to), strings.Join(words[:len(words)-1], " "), to))
		case "RUN":
			if runs {
				shell(t, here, rest, "TARGETOS=linux", "TARGETARCH="+runtime.GOARCH, "VERSION="+testVersion)
			} else if strings.Contains(rest, "go build") {
				// go list fails if a package or an embedded file has not been copied.
				shell(t, here, "go list -deps "+words[len(words)-1], "CGO_ENABLED=0")
			}
		case "ENV":
			if path, isPath := strings.CutPrefix(rest, "PATH="); isPath {
				built.path = path
			}
		case "USER":
			built.user = rest
		case "ENTRYPOINT":
			built.entrypoint = strings.Trim(rest, `["]`)
		}
	}
	return built
}

func TestTheDockerfileCopiesAllThatTheProgramNeeds(t *testing.T) {
	require.Regexp(t, `^[1-9]\d*:[1-9]\d*$`, followDockerfile(t, false).user, "runAsNonRoot needs a number")
}

func TestTheImageAuditsAClusterFromInsideAPod(t *testing.T) {
	if !*static || os.Geteuid() != 0 {
		t.Skip("it needs -static, and root for chroot")
	}
	built := followDockerfile(t, true)
	kube := exampleCluster(t)
	config, err := kube.RESTConfig(testbed.Auditor)
	require.NoError(t, err)
	shell(t, built.root, `account=var/run/secrets/kubernetes.io/serviceaccount
		mkdir -p $account; cp "$CA" $account/ca.crt; printf %s "$TOKEN" >$account/token; cp -R "$POLICIES" policies; chmod -R a+rX .`,
		"CA="+config.CAFile, "TOKEN="+config.BearerToken, "POLICIES="+filepath.Join(testbed.Root(), "examples", "policies"))
	var user syscall.Credential
	_, err = fmt.Sscanf(built.user, "%d:%d", &user.Uid, &user.Gid)
	require.NoError(t, err)

	cmd := exec.CommandContext(t.Context(), built.entrypoint, "audit", "--policies", "/policies")
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: built.root, Credential: &user}
	cmd.Env = []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=" + kube.Port}
	output, err := cmd.CombinedOutput()
	require.Regexp(t, examplesSummary, string(output), err)
}
