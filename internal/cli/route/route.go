// Package route reaches a pool with a kubeconfig's credentials.
//
// Requests go through the API server's Service proxy, for which RBAC can allow one port of one Service. The permission for a
// port-forward cannot be narrowed like that: Pods' names are random, so it would open every port of every Pod, Redis included.
//
// The user's token goes only to a Service that they have named, or that is published in kube-public, where tenants cannot write.
package route

import (
	"context"
	"errors"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/kube"
)

const (
	// accountSuffix turns a Service's name into that of the ServiceAccount which stands in for users who have no token.
	accountSuffix = "-cli"
	// accountTokenLifetime is the shortest that the API server issues.
	accountTokenLifetime = 10 * time.Minute

	noToken     = "the kubeconfig's user has no token of its own, as with a client certificate"
	grantAdvice = "your Kubernetes identity needs a --grant, such as api=rbac; or use --token-file"
)

// ToService returns the route through the API server to a Service, which is Auto or [http://]NAMESPACE/NAME[:PORT].
func ToService(ctx context.Context, cluster *kube.Client, name string) (client.Route, error) {
	target, err := parseService(name)
	if err != nil && name != Auto {
		return client.Route{}, fmt.Errorf("--service: %w, nor %s", err, Auto)
	}
	if err := cluster.Login(ctx); err != nil {
		return client.Route{}, err
	}
	core, err := cluster.Core()
	if err == nil && name == Auto {
		target, err = publishedService(ctx, core)
	}
	if err != nil {
		return client.Route{}, err
	}
	server, transport, err := cluster.Transport()
	if err != nil {
		return client.Route{}, err
	}
	account := &accountToken{accounts: core.ServiceAccounts(target.namespace), service: target}
	return client.Route{
		Proxy: &client.Proxy{
			Name:      "the Service " + target.String(),
			URL:       server.JoinPath("api/v1/namespaces", target.namespace, "services", target.proxyName(), "proxy"),
			Transport: transport, Explain: target.explain,
		},
		Token: func(ctx context.Context) (string, error) {
			if token, err := cluster.BearerToken(ctx); token != "" || err != nil {
				return token, err
			}
			return account.get(ctx)
		},
		Advice: grantAdvice,
	}, nil
}

// WithKubeToken returns the route straight to the client's address, with the token of the kubeconfig's user.
func WithKubeToken(cluster *kube.Client) client.Route {
	return client.Route{Advice: grantAdvice, Token: func(ctx context.Context) (string, error) {
		token, err := cluster.BearerToken(ctx)
		if token == "" && err == nil {
			err = errors.New("--use-kube-token: " + noToken + "; give --service or --token-file instead")
		}
		return token, err
	}}
}

// accountToken is a short-lived token of the pool's ServiceAccount for commands. That account has no permission in the cluster,
// and only administrators of the pool's namespace may ask for its tokens.
type accountToken struct {
	accounts corev1client.ServiceAccountInterface
	service  service

	token   string
	renewAt time.Time
}

func (a *accountToken) get(ctx context.Context) (string, error) {
	if time.Now().Before(a.renewAt) {
		return a.token, nil
	}
	name, began := a.service.name+accountSuffix, time.Now()
	request := &authenticationv1.TokenRequest{}
	request.Spec.ExpirationSeconds = new(int64(accountTokenLifetime.Seconds()))
	issued, err := a.accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("%s, and cannot get one for the ServiceAccount %s/%s, which the chart's access.enabled creates: %w\n"+
			"give --token-file, or a kubeconfig that logs in with a token", noToken, a.service.namespace, name, err)
	}
	a.token, a.renewAt = issued.Status.Token, began.Add(accountTokenLifetime/2)
	return a.token, nil
}
