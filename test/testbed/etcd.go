package testbed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

const (
	// maxTxnOps is etcd's default limit on the operations in one transaction.
	maxTxnOps = 128
	// identityLeases is the prefix of the Lease that the API server renews for itself.
	identityLeases = "/registry/leases/kube-system/apiserver-"
)

// etcdState is a copy of the API server's keys, which can be written back. It uses etcd's JSON
// gateway, which keeps etcd's client out of go.mod.
type etcdState struct {
	port   string
	values map[string][]byte
	// revision is one at which the keys in values had those values.
	revision int64
}

type etcdKey struct {
	Key         []byte `json:"key"`
	Value       []byte `json:"value,omitempty"`
	ModRevision int64  `json:"mod_revision,string,omitempty"`
}

type etcdRange struct {
	Key      []byte `json:"key"`
	End      []byte `json:"range_end"`
	KeysOnly bool   `json:"keys_only"`
}

type etcdOp struct {
	Put    *etcdKey `json:"request_put,omitempty"`
	Delete *etcdKey `json:"request_delete_range,omitempty"`
}

type etcdResponse struct {
	Header struct {
		Revision int64 `json:"revision,string"`
	} `json:"header"`
	Keys []etcdKey `json:"kvs"`
}

func recordEtcd(ctx context.Context, port string) (*etcdState, error) {
	all, err := listEtcd(ctx, port, false)
	state := &etcdState{port: port, values: map[string][]byte{}, revision: all.Header.Revision}
	for _, key := range all.Keys {
		state.values[string(key.Key)] = key.Value
	}
	return state, err
}

// restore deletes the keys that are new, writes back those that have changed or gone, and returns their number.
func (s *etcdState) restore(ctx context.Context) (changed int, err error) {
	current, err := listEtcd(ctx, s.port, true)
	if err != nil {
		return 0, err
	}
	var ops []etcdOp
	unchanged := map[string]bool{}
	for _, key := range current.Keys {
		if _, recorded := s.values[string(key.Key)]; !recorded {
			ops = append(ops, etcdOp{Delete: &etcdKey{Key: key.Key}})
		}
		unchanged[string(key.Key)] = key.ModRevision <= s.revision
	}
	for key, value := range s.values {
		if !unchanged[key] {
			ops = append(ops, etcdOp{Put: &etcdKey{Key: []byte(key), Value: value}})
		}
	}
	latest := current
	for batch := range slices.Chunk(ops, maxTxnOps) {
		if latest, err = callEtcd(ctx, s.port, "txn", map[string][]etcdOp{"success": batch}); err != nil {
			return 0, err
		}
	}
	s.revision = latest.Header.Revision
	return len(ops), nil
}

func listEtcd(ctx context.Context, port string, keysOnly bool) (etcdResponse, error) {
	all, err := callEtcd(ctx, port, "range", etcdRange{Key: []byte("/registry/"), End: []byte("/registry0"), KeysOnly: keysOnly})
	all.Keys = slices.DeleteFunc(all.Keys, func(key etcdKey) bool { return strings.HasPrefix(string(key.Key), identityLeases) })
	return all, err
}

func callEtcd[Body etcdRange | map[string][]etcdOp](ctx context.Context, port, method string, body Body) (result etcdResponse, err error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return result, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+Loopback(port)+"/v3/kv/"+method, bytes.NewReader(encoded))
	if err != nil {
		return result, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return result, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return result, fmt.Errorf("etcd answered %s: %s", response.Status, text)
	}
	err = json.NewDecoder(response.Body).Decode(&result)
	return result, err
}
