package kube

import (
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// Core returns a typed client for the core group, for commands that make a few requests and exit.
func (c *Client) Core() (corev1.CoreV1Interface, error) {
	config := rest.CopyConfig(c.config)
	config.Timeout = longTimeout
	return corev1.NewForConfig(config)
}
