package kube

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// decodePage only cuts the items apart. encoding/json would take several times as long.
func decodePage(target Target, text string) (read listPage, err error) {
	// An answer that was cut off must not pass for the whole.
	items := gjson.Get(text, "items")
	if !gjson.Valid(text) || (!items.IsArray() && items.Raw != "null") {
		return read, errors.New("the answer is not a whole list")
	}
	read.bytes = len(text)
	if metadata := gjson.Get(text, "metadata"); metadata.Exists() {
		err = json.Unmarshal([]byte(metadata.Raw), &read.ListMeta)
	}
	cutter := newItemDecoder(target)
	for _, item := range items.Array() {
		raw, _, itemErr := cutter.decode(item.Raw)
		read.objects, err = append(read.objects, raw), cmp.Or(err, itemErr)
	}
	return read, err
}

// itemDecoder makes objects of the items of one Target.
type itemDecoder struct {
	target Target
	// typePrefix spells the kind as a watch would, since the items of a built-in list lack it.
	typePrefix string
	scratch    []byte
}

func newItemDecoder(target Target) *itemDecoder {
	return &itemDecoder{target: target, typePrefix: fmt.Sprintf(`{"kind":%q,"apiVersion":%q,`, target.Kind.Kind, target.APIVersion())}
}

// decode returns an object and its resourceVersion.
func (d *itemDecoder) decode(item string) (object.Raw, string, error) {
	target, metadata := d.target, gjson.Get(item, "metadata")
	if !metadata.IsObject() {
		return object.Raw{}, "", errors.New("an object has no metadata")
	}
	if target.needsOnlyMetadata() {
		item = `{"metadata":` + metadata.Raw + "}"
	}
	if target.Mask != nil {
		d.scratch = target.Mask.AppendPruned(d.scratch[:0], item)
	} else {
		d.scratch = append(d.scratch[:0], item...)
	}
	start := "{"
	if !gjson.GetBytes(d.scratch, "kind").Exists() {
		start = d.typePrefix
	}
	// Copies, so that nothing keeps the whole page in memory.
	body := append(append(make([]byte, 0, len(start)+len(d.scratch)), start...), d.scratch[1:]...)
	text := func(field string) string { return strings.Clone(metadata.Get(field).Str) }
	return object.NewRaw(object.Key{Namespace: text("namespace"), Name: text("name")}, body), text("resourceVersion"), nil
}
