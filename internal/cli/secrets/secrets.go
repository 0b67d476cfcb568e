// Package secrets fills the chart's empty Secrets inside the cluster, so that no manifest holds a random value.
//
// It never replaces a value, so it may run any number of times, even concurrently. It creates no object, and so needs
// permission only for the ones that it is given.
package secrets

import (
	"context"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/retry"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
)

const (
	// generatedAnnotation tells the chart that a Secret's data has never been in a manifest.
	generatedAnnotation = "shardkeeper.io/generated"
	certificateLifetime = 3650 * 24 * time.Hour
	caKey               = "ca.crt"
)

// Generator says what to fill. Each list holds pairs of the form SECRET=VALUE.
type Generator struct {
	Namespace string
	// RandomKeys names a key for a random value, Certificates a Service, and CAConfigMaps where to copy the Secret's CA.
	RandomKeys, Certificates, CAConfigMaps []string
}

// Run fills what is missing, and prints a line for each pair.
func (g *Generator) Run(ctx context.Context, core corev1client.CoreV1Interface, out io.Writer) error {
	if g.Namespace == "" || len(g.RandomKeys)+len(g.Certificates)+len(g.CAConfigMaps) == 0 {
		return errors.New("give --namespace, and --random-key, --certificate or --ca-configmap")
	}
	for _, step := range []struct {
		flag  string
		pairs []string
		do    func(ctx context.Context, core corev1client.CoreV1Interface, secret, value string) error
	}{
		{"--random-key", g.RandomKeys, g.addRandomKey},
		{"--certificate", g.Certificates, g.addCertificate},
		{"--ca-configmap", g.CAConfigMaps, g.copyCA},
	} {
		for _, pair := range step.pairs {
			secret, value, _ := strings.Cut(pair, "=")
			if secret == "" || value == "" {
				return fmt.Errorf("%s is %q, but must be the name of a Secret, an equals sign and a value", step.flag, pair)
			}
			if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return step.do(ctx, core, secret, value) }); err != nil {
				return fmt.Errorf("%s %s: %w", step.flag, pair, err)
			}
			fmt.Fprintf(out, "%s %s: done\n", step.flag, pair)
		}
	}
	return nil
}

// fill adds generated keys to a Secret, unless it has a value under key.
func fill(ctx context.Context, secrets corev1client.SecretInterface, name, key string, generate func(map[string][]byte) error) error {
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if err != nil || len(secret.Data[key]) > 0 {
		return err
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	if err := generate(secret.Data); err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, generatedAnnotation, "true")
	_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: writer.Manager})
	return err
}

func (g *Generator) addRandomKey(ctx context.Context, core corev1client.CoreV1Interface, secret, key string) error {
	return fill(ctx, core.Secrets(g.Namespace), secret, key, func(data map[string][]byte) error {
		data[key] = []byte(rand.Text() + rand.Text())
		return nil
	})
}

// addCertificate signs the certificate with a CA of its own, whose key is discarded.
func (g *Generator) addCertificate(ctx context.Context, core corev1client.CoreV1Interface, secret, service string) error {
	return fill(ctx, core.Secrets(g.Namespace), secret, corev1.TLSCertKey, func(data map[string][]byte) error {
		host := service + "." + g.Namespace
		chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{
			Host: service, MaxAge: certificateLifetime,
			AlternateDNS: []string{host, host + ".svc", host + ".svc.cluster.local", "localhost"},
			AlternateIPs: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		})
		if err != nil {
			return err
		}
		leaf, authority := pem.Decode(chain)
		data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey], data[caKey] = pem.EncodeToMemory(leaf), key, authority
		return nil
	})
}

func (g *Generator) copyCA(ctx context.Context, core corev1client.CoreV1Interface, secretName, name string) error {
	secret, err := core.Secrets(g.Namespace).Get(ctx, secretName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	authority := string(secret.Data[caKey])
	if authority == "" {
		return fmt.Errorf("the Secret has no key %s", caKey)
	}
	configMap, err := core.ConfigMaps(g.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil || configMap.Data[caKey] == authority {
		return err
	}
	configMap.Data = map[string]string{caKey: authority}
	_, err = core.ConfigMaps(g.Namespace).Update(ctx, configMap, metav1.UpdateOptions{FieldManager: writer.Manager})
	return err
}
