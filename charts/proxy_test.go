package charts

import (
	"context"
	"fmt"
	"net"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// serviceAddresses returns pairs for a strings.Replacer: each NAME.NAMESPACE.svc:PORT, and the address of its proxy.
func (k *kubelet) serviceAddresses(ctx context.Context) (pairs []string, err error) {
	services, err := k.core.Services(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, service := range services.Items {
		for _, port := range service.Spec.Ports {
			host := fmt.Sprintf("%s.%s.svc:%d", service.Name, namespace, port.Port)
			if k.proxies[host] == "" {
				listener, err := net.Listen("tcp", testbed.Loopback("0"))
				if err != nil {
					return nil, err
				}
				context.AfterFunc(ctx, func() { _ = listener.Close() })
				k.proxies[host] = listener.Addr().String()
				k.routines.Go(func() { k.proxy(listener, service.Spec.Selector, port.TargetPort) })
			}
			pairs = append(pairs, host, k.proxies[host])
		}
	}
	return pairs, nil
}

// serviceAddress is empty until a container has started after the Service was made.
func (k *kubelet) serviceAddress(service string, port int) string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.proxies[fmt.Sprintf("%s.%s.svc:%d", service, namespace, port)]
}

// proxy forwards connections to the ready Pods in round-robin order.
func (k *kubelet) proxy(listener net.Listener, selector map[string]string, port intstr.IntOrString) {
	for turn := 0; ; turn++ {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		var ready []string
		for _, c := range k.running(selector) {
			if c.ready.Load() {
				ready = append(ready, c.address(port))
			}
		}
		go func() {
			defer client.Close()
			if len(ready) == 0 {
				return
			}
			if server, err := net.Dial("tcp", ready[turn%len(ready)]); err == nil {
				testbed.Splice(client, server)
			}
		}()
	}
}
