// Command demo audits the examples on a throwaway API server, fixes one object, and shows its finding go. It then follows another
// finding through its notification, an Exemption and its fix.
// On a terminal it then keeps the web page up. Its argument is the shardkeeper binary.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

// offender is the example Pod that lacks its owner.
const offender = "cart-0"

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) != 2 {
		return errors.New("usage: demo PATH-OF-SHARDKEEPER")
	}
	binary, err := filepath.Abs(os.Args[1])
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	dir, err := os.MkdirTemp("", "shardkeeper-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	d := demo{bed: testbed.New(dir), binary: binary}
	defer d.bed.Close()
	for _, step := range []func(context.Context) error{
		d.startCluster, d.installExemptions, d.startPool, d.show, d.fix, d.show, d.appear, d.exempt, d.replace, d.offerPage,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	say("Done. Stopping the servers and removing their files.")
	return nil
}

type demo struct {
	bed              *testbed.Sandbox
	binary, server   string
	kube             *testbed.Kube
	objects, billing []*unstructured.Unstructured
	// messages gets what the Slack channel is sent.
	messages chan string
}

func say(text string) { fmt.Printf("\n== %s\n", text) }

func example(name string) string { return filepath.Join(testbed.Root(), "examples", name) }

func read(path string) ([]*unstructured.Unstructured, error) {
	content := manifest.ReadPaths([]string{path}, nil)
	return content.Objects(), content.Err()
}

func (d *demo) startCluster(ctx context.Context) (err error) {
	say("Starting etcd and kube-apiserver on loopback, and loading examples/cluster")
	if d.objects, err = read(example("cluster")); err != nil {
		return err
	}
	if d.kube, err = d.bed.StartKube(ctx); err != nil {
		return err
	}
	return d.kube.Apply(ctx, d.objects...)
}

func (d *demo) startPool(ctx context.Context) error {
	say("shardkeeper run --policies examples/policies --policies examples/triage/policy.yaml --owner-key team --notifications FILE")
	port, err := d.bed.Port()
	if err != nil {
		return err
	}
	d.server = testbed.Loopback(port)
	notifications, err := d.startChat()
	if err != nil {
		return err
	}
	pool, err := d.bed.Start("shardkeeper", d.binary, "run", "--id", "demo", "--owner-key", "team", "--notifications", notifications,
		"--policies", example("policies"), "--policies", example("triage/policy.yaml"),
		"--kubeconfig", d.kube.Kubeconfig(testbed.Admin), "--listen", d.server)
	if err != nil {
		return err
	}
	var status string
	err = pool.Await(ctx, func() (err error) {
		status, err = d.ask(ctx, "status")
		return err
	})
	fmt.Print(status)
	return err
}

// ask runs a client command of shardkeeper. It fails unless the pool's audit is complete.
func (d *demo) ask(ctx context.Context, command ...string) (string, error) {
	output, err := exec.CommandContext(ctx, d.binary, append(command, "--server", d.server)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("shardkeeper %s: %w\n%s", command[0], err, output)
	}
	return string(output), nil
}

func (d *demo) show(ctx context.Context) error {
	say("shardkeeper violations")
	return testbed.Until(ctx, func() error {
		table, err := d.ask(ctx, "violations")
		fmt.Print(table)
		return err
	})
}

func (d *demo) fix(ctx context.Context) error {
	say("Giving the Pod " + offender + " its owner label")
	i := slices.IndexFunc(d.objects, func(o *unstructured.Unstructured) bool { return o.GetName() == offender })
	if before, _ := d.ask(ctx, "violations"); i < 0 || !strings.Contains(before, offender) {
		return errors.New("the examples have no finding on " + offender + " to fix")
	}
	d.objects[i].SetLabels(map[string]string{"owner": "checkout"})
	start := time.Now()
	if err := d.kube.Apply(ctx, d.objects[i]); err != nil {
		return err
	}
	err := testbed.Until(ctx, func() error {
		table, err := d.ask(ctx, "violations")
		if strings.Contains(table, offender) {
			return errors.New("the finding on " + offender + " has not gone")
		}
		return err
	})
	if err == nil {
		fmt.Printf("Its finding was gone when asked, %d ms later.\n", time.Since(start).Milliseconds())
	}
	return err
}

func (d *demo) offerPage(ctx context.Context) error {
	address := remote.URL("http://" + d.server)
	if _, err := address.GetOK("/"); err != nil {
		return err
	}
	say(fmt.Sprintf("The web page is at %s/", address))
	if !term.IsTerminal(int(os.Stdin.Fd())) || os.Getenv("CI") != "" {
		fmt.Println("On a terminal, it would stay up until you press Enter.")
		return nil
	}
	fmt.Printf("To change the cluster:  export KUBECONFIG=%s\n", d.kube.Kubeconfig(testbed.Admin))
	fmt.Printf("To try a policy:        bin/shardkeeper preview --server %s -f FILE\n", d.server)
	fmt.Println("Press Enter to stop.")
	ctx, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		bufio.NewScanner(os.Stdin).Scan()
	}()
	<-ctx.Done()
	return nil
}
