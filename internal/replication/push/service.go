package push

import (
	"cmp"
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

// Service stands for every Pod behind it, ready or not: an OPA may be waiting for us
// in order to become ready.
type Service struct {
	Key    object.Key
	Scheme string
	// Port is a port's name, the Pods' port number, or empty for the only port.
	Port string
}

// ParseService reads [https://]NAMESPACE/NAME[:PORT].
func ParseService(text string) (*Service, error) {
	docs := regexp.MustCompile(`^(?:(https?)://)?([a-z0-9-]+)/([a-z0-9-]+)(?::([a-z0-9-]+))?$`).FindStringSubmatch(text)
	if docs == nil {
		return nil, errors.New("--opa-service must look like NAMESPACE/NAME, NAMESPACE/NAME:PORT or https://NAMESPACE/NAME:PORT")
	}
	return &Service{Key: object.Key{Namespace: docs[2], Name: docs[3]}, Scheme: cmp.Or(docs[1], "http"), Port: docs[4]}, nil
}

func (s *Service) target() kube.Target {
	kind := object.Kind{Group: discoveryv1.GroupName, Version: "v1", Kind: "EndpointSlice"}
	return kube.Target{
		Resource:  object.Resource{Kind: kind, Plural: "endpointslices", Namespaced: true, Watchable: true},
		Namespace: s.Key.Namespace, LabelSelector: discoveryv1.LabelServiceName + "=" + s.Key.Name,
	}
}

// urls returns the OPAs that are known, and what keeps that from being all.
func (s *Service) urls(seen kube.Snapshot) (found []*url.URL, err error) {
	// A Pod with two addresses is in two slices, and gets one pusher.
	hosts := map[string]string{}
	for _, raw := range seen.Objects {
		var slice discoveryv1.EndpointSlice
		if err := json.Unmarshal(raw.Body, &slice); err != nil {
			return nil, err
		}
		for _, endpoint := range slice.Endpoints {
			port, portErr := s.portIn(slice.Ports)
			if err = cmp.Or(err, portErr); portErr != nil || len(endpoint.Addresses) == 0 {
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
	if seen.Synced && len(found) == 0 {
		err = cmp.Or(err, errors.New("it has no Pods"))
	}
	return found, cmp.Or(seen.Err, err)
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
