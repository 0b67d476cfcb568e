package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// pod is a Pod that a scenario changes. It is sent as a full update in protobuf, which costs the API server far less than a patch.
type pod struct {
	*corev1.Pod
	client coreclient.PodInterface
}

// somePods returns up to n, spread evenly over the cluster.
func (e *environment) somePods(ctx context.Context, n int) ([]*pod, error) {
	kind := corev1.SchemeGroupVersion.WithKind("Pod")
	all := slices.DeleteFunc(slices.Clone(e.objects), func(o json.RawMessage) bool { return testbed.KindOf(o) != kind })
	if len(all) == 0 {
		return nil, errors.New("this scenario changes Pods, and the cluster has none")
	}
	config, err := e.kube.RESTConfig(testbed.Admin)
	if err != nil {
		return nil, err
	}
	config.ContentType = runtime.ContentTypeProtobuf
	core, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	pods := make([]*pod, min(n, len(all)))
	for i := range pods {
		metadata := gjson.GetBytes(all[i*len(all)/len(pods)], "metadata")
		pods[i] = &pod{client: core.Pods(metadata.Get("namespace").Str)}
		if pods[i].Pod, err = pods[i].client.Get(ctx, metadata.Get("name").Str, metav1.GetOptions{}); err != nil {
			return nil, err
		}
	}
	return pods, nil
}

func (p *pod) update(ctx context.Context) (err error) {
	p.Pod, err = p.client.Update(ctx, p.Pod, metav1.UpdateOptions{FieldManager: "controller"})
	return err
}

func (p *pod) updateStatus(ctx context.Context) (err error) {
	p.Pod, err = p.client.UpdateStatus(ctx, p.Pod, metav1.UpdateOptions{FieldManager: "kubelet"})
	return err
}
