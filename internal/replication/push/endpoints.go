package push

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Service is a Kubernetes Service whose Pods are OPAs. Pods that are not ready count too, since
// an OPA may need our data in order to become ready.
type Service struct {
	Key    object.Key
	Scheme string
	// Port is a port's name, the Pods' port number, or empty for the only port.
	Port string
}

// ParseService reads [https://]NAMESPACE/NAME[:PORT].
func ParseService(text string) (*Service, error) {
	match := regexp.MustCompile(`^(?:(https?)://)?([a-z0-9-]+)/([a-z0-9-]+)(?::([a-z0-9-]+))?$`).FindStringSubmatch(text)
	if match == nil {
		return nil, errors.New("--opa-service must look like NAMESPACE/NAME, NAMESPACE/NAME:PORT or https://NAMESPACE/NAME:PORT")
	}
	return &Service{Key: object.Key{Namespace: match[2], Name: match[3]}, Scheme: cmp.Or(match[1], "http"), Port: match[4]}, nil
}

func (s *Service) target() kube.Target {
	kind := object.Kind{Group: discoveryv1.GroupName, Version: "v1", Kind: "EndpointSlice"}
	return kube.Target{
		Resource:  object.Resource{Kind: kind, Plural: "endpointslices", Namespaced: true, Watchable: true},
		Namespace: s.Key.Namespace, LabelSelector: discoveryv1.LabelServiceName + "=" + s.Key.Name,
	}
}

// Find lists the OPAs behind the Service once. An error may come with some of them.
func (s *Service) Find(ctx context.Context, client *kube.Client) ([]*url.URL, error) {
	snapshot := kube.Snapshot{Objects: map[object.Key]object.Raw{}}
	snapshot.Err = client.List(ctx, s.target(), func(page []object.Raw) error {
		for _, raw := range page {
			snapshot.Objects[raw.Key] = raw
		}
		return nil
	})
	snapshot.Synced = snapshot.Err == nil
	return s.urls(snapshot)
}

// urls returns the OPAs in the EndpointSlices, and an error if there may be more.
func (s *Service) urls(snapshot kube.Snapshot) (found []*url.URL, err error) {
	// A dual-stack Pod is in two EndpointSlices, and must get only one pusher.
	hosts := map[string]string{}
	for _, raw := range snapshot.Objects {
		var slice discoveryv1.EndpointSlice
		if err := json.Unmarshal(raw.Body, &slice); err != nil {
			return nil, err
		}
		for _, endpoint := range slice.Endpoints {
			port, portErr := s.portIn(slice.Ports)
			err = cmp.Or(err, portErr)
			if portErr != nil || len(endpoint.Addresses) == 0 {
				continue
			}
			host := net.JoinHostPort(endpoint.Addresses[0], port)
			pod := host
			if endpoint.TargetRef != nil {
				pod = endpoint.TargetRef.Name
			}
			hosts[pod] = min(cmp.Or(hosts[pod], host), host)
		}
	}
	for _, host := range slices.Sorted(maps.Values(hosts)) {
		found = append(found, &url.URL{Scheme: s.Scheme, Host: host, Path: "/v1"})
	}
	if snapshot.Synced && len(found) == 0 {
		err = cmp.Or(err, errors.New("it has no Pods"))
	}
	return found, cmp.Or(snapshot.Err, err)
}

func (s *Service) portIn(ports []discoveryv1.EndpointPort) (string, error) {
	if _, err := strconv.Atoi(s.Port); err == nil {
		return s.Port, nil
	}
	for _, port := range ports {
		if port.Port != nil && ((s.Port == "" && len(ports) == 1) || (s.Port != "" && port.Name != nil && *port.Name == s.Port)) {
			return strconv.Itoa(int(*port.Port)), nil
		}
	}
	return "", fmt.Errorf("none of its %d ports is %q; name one in --opa-service", len(ports), s.Port)
}
