package charts

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

// container runs a Pod's only container as a plain process. It has no mount or network namespace, so mount paths,
// ports and Service names are rewritten in its arguments, variables and files.
type container struct {
	*testbed.Process
	spec         corev1.Container
	labels       map[string]string
	command, env []string
	// imageDir is the folder with the shardkeeper binary, which stands in for the image.
	imageDir string
	// addresses maps the name of each port to its address on loopback.
	addresses          map[string]string
	started            time.Time
	ready, terminating atomic.Bool
}

func (k *kubelet) create(ctx context.Context, pod *corev1.Pod) (*container, error) {
	c := &container{spec: pod.Spec.Containers[0], labels: pod.Labels, imageDir: k.imageDir, addresses: map[string]string{}}
	pairs, err := k.serviceAddresses(ctx)
	if err != nil {
		return nil, err
	}
	c.command = slices.Concat(c.spec.Command, c.spec.Args)
	if len(c.spec.Command) == 0 {
		c.command = slices.Insert(c.command, 0, "shardkeeper")
	}
	for _, declared := range c.spec.Ports {
		port, err := k.sandbox.Port()
		if err != nil {
			return nil, err
		}
		number := strconv.Itoa(int(declared.ContainerPort))
		c.addresses[declared.Name] = testbed.Loopback(port)
		pairs = append(pairs, ":"+number, testbed.Loopback(port))
		// Redis takes its port as a bare number.
		if i := slices.Index(c.command, number); i >= 0 {
			c.command = slices.Replace(c.command, i, i+1, port, "--bind", "127.0.0.1")
		}
	}
	for _, mount := range c.spec.VolumeMounts {
		pairs = append(pairs, mount.MountPath, filepath.Join(k.sandbox.Dir, pod.Name, mount.MountPath))
	}
	local := strings.NewReplacer(pairs...)
	for i, word := range c.command {
		c.command[i] = local.Replace(word)
	}
	for _, variable := range c.spec.Env {
		value, err := valueOf(pod, variable)
		if err != nil {
			return nil, err
		}
		c.env = append(c.env, variable.Name+"="+local.Replace(value))
	}
	if *pod.Spec.AutomountServiceAccountToken {
		path := filepath.Join(k.sandbox.Dir, pod.Name, "kubeconfig")
		c.env = append(c.env, "KUBECONFIG="+path)
		err = k.writeCredentials(ctx, pod, path)
	}
	return c, errors.Join(err, k.mount(ctx, pod, local))
}

func valueOf(pod *corev1.Pod, variable corev1.EnvVar) (string, error) {
	switch from := variable.ValueFrom; {
	case from == nil:
		return variable.Value, nil
	case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.name":
		return pod.Name, nil
	case from.ResourceFieldRef != nil && from.ResourceFieldRef.Resource == "limits.memory":
		return strconv.FormatInt(pod.Spec.Containers[0].Resources.Limits.Memory().Value(), 10), nil
	}
	return "", fmt.Errorf("the stand-in cannot set %s", variable.Name)
}

func (k *kubelet) writeCredentials(ctx context.Context, pod *corev1.Pod, path string) error {
	request, err := k.core.ServiceAccounts(namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{
			BoundObjectRef: &authenticationv1.BoundObjectReference{Kind: "Pod", Name: pod.Name, UID: pod.UID},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	cluster := &clientcmdapi.Cluster{Server: k.apiServer.Host, CertificateAuthority: k.apiServer.CAFile}
	return testbed.WriteKubeconfig(path, cluster, request.Status.Token)
}

// mount lays volumes out as a kubelet does: each file is a link into a hidden folder.
func (k *kubelet) mount(ctx context.Context, pod *corev1.Pod, local *strings.Replacer) error {
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		files, err := k.filesOf(ctx, volume, local)
		if err != nil {
			return err
		}
		folder := local.Replace(mount.MountPath)
		err = errors.Join(os.RemoveAll(folder), os.MkdirAll(filepath.Join(folder, "..1"), 0o700),
			os.Symlink("..1", filepath.Join(folder, "..data")))
		for file, content := range files {
			err = errors.Join(err, os.WriteFile(filepath.Join(folder, "..1", file), content, 0o400),
				os.Symlink(filepath.Join("..data", file), filepath.Join(folder, file)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *kubelet) filesOf(ctx context.Context, volume corev1.Volume, local *strings.Replacer) (map[string][]byte, error) {
	files := map[string][]byte{}
	if volume.EmptyDir != nil {
		return files, nil
	}
	if volume.ConfigMap != nil {
		configMap, err := k.core.ConfigMaps(namespace).Get(ctx, volume.ConfigMap.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		for key, text := range configMap.Data {
			files[key] = []byte(local.Replace(text))
		}
		return files, nil
	}
	secret, err := k.core.Secrets(namespace).Get(ctx, volume.Secret.SecretName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if len(volume.Secret.Items) == 0 {
		return secret.Data, nil
	}
	for _, item := range volume.Secret.Items {
		if files[item.Path] = secret.Data[item.Key]; files[item.Path] == nil {
			return nil, fmt.Errorf("the Secret %s has no key %s", secret.Name, item.Key)
		}
	}
	return files, nil
}

// commandLine returns arguments for env(1) that run a command with only the container's variables.
func (c *container) commandLine(command ...string) []string {
	path := strings.Join([]string{c.imageDir, testbed.Tool(""), os.Getenv("PATH")}, string(os.PathListSeparator))
	return slices.Concat([]string{"-i", "PATH=" + path}, c.env, command)
}

func (c *container) address(port intstr.IntOrString) string { return c.addresses[port.StrVal] }

func (c *container) passesProbes() bool {
	return c.passes(c.spec.LivenessProbe) && c.passes(c.spec.ReadinessProbe)
}

func (c *container) passes(probe *corev1.Probe) bool {
	if get := probe.HTTPGet; get != nil {
		_, err := remote.URL("http://" + c.address(get.Port)).GetOK(get.Path)
		return err == nil
	}
	connection, err := net.Dial("tcp", c.address(probe.TCPSocket.Port))
	return err == nil && connection.Close() == nil
}
