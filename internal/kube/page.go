package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// listPage is one response to a list.
type listPage struct {
	metav1.ListMeta
	objects []object.Raw
	bytes   int
}

// decodePage splits a response into its items without decoding them. encoding/json would take several times as long.
func decodePage(target Target, text string) (listPage, error) {
	// gjson accepts truncated JSON, which must not pass for a shorter list.
	items := gjson.Get(text, "items")
	if !gjson.Valid(text) || (!items.IsArray() && items.Raw != "null") {
		return listPage{}, errors.New("the answer is not a whole list")
	}
	page := listPage{bytes: len(text)}
	if metadata := gjson.Get(text, "metadata"); metadata.Exists() {
		if err := json.Unmarshal([]byte(metadata.Raw), &page.ListMeta); err != nil {
			return listPage{}, err
		}
	}
	decoder := newItemDecoder(target)
	for _, item := range items.Array() {
		raw, _, err := decoder.decode(item.Raw)
		if err != nil {
			return listPage{}, err
		}
		page.objects = append(page.objects, raw)
	}
	return page, nil
}

// itemDecoder turns list items and the objects of watch events into Raws, pruned as a Target asks.
type itemDecoder struct {
	target Target
	// typePrefix adds kind and apiVersion, which the items of a built-in list lack. It matches the bytes of a watch
	// event, so that an object has the same digest from either.
	typePrefix string
	scratch    []byte
}

func newItemDecoder(target Target) *itemDecoder {
	return &itemDecoder{target: target, typePrefix: fmt.Sprintf(`{"kind":%q,"apiVersion":%q,`, target.Kind.Kind, target.APIVersion())}
}

func (d *itemDecoder) decode(item string) (raw object.Raw, resourceVersion string, err error) {
	metadata := gjson.Get(item, "metadata")
	if !metadata.IsObject() {
		return object.Raw{}, "", errors.New("an object has no metadata")
	}
	if d.target.needsOnlyMetadata() {
		item = `{"metadata":` + metadata.Raw + "}"
	}
	if d.target.Mask != nil {
		d.scratch = d.target.Mask.AppendPruned(d.scratch[:0], item)
	} else {
		d.scratch = append(d.scratch[:0], item...)
	}
	prefix := "{"
	if !gjson.GetBytes(d.scratch, "kind").Exists() {
		prefix = d.typePrefix
	}
	// The body and the names are copied, so that they do not keep the whole page in memory.
	body := append(append(make([]byte, 0, len(prefix)+len(d.scratch)), prefix...), d.scratch[1:]...)
	text := func(field string) string { return strings.Clone(metadata.Get(field).Str) }
	return object.NewRaw(object.Key{Namespace: text("namespace"), Name: text("name")}, body), text("resourceVersion"), nil
}
