package kube

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/model/fieldmask"
	"github.com/shardkeeper/shardkeeper/internal/model/jsonscan"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// listPage is one response to a list.
type listPage struct {
	metav1.ListMeta
	objects []object.Raw
	bytes   int
}

var (
	errNotAList   = errors.New("the answer is not a whole list")
	errNoMetadata = errors.New("an object has no metadata")
)

// decodePage splits a response into its items without decoding them. encoding/json would take several times as long.
// The page keeps no part of text.
func decodePage(target Target, text []byte) (listPage, error) {
	if !gjson.ValidBytes(text) || text[jsonscan.Space(text, 0)] != '{' {
		return listPage{}, errNotAList
	}
	page, hasItems := listPage{bytes: len(text)}, false
	for i, more := jsonscan.Next(text, jsonscan.Space(text, 0)+1); more; i, more = jsonscan.Next(text, i) {
		quoted, start := jsonscan.Name(text, i)
		var err error
		switch name := string(jsonscan.Unquote(quoted)); {
		case name == "items" && text[start] == '[':
			hasItems = true
			page.objects, i, err = newItemDecoder(target).decodeAll(text, start)
		case name == "metadata":
			i = jsonscan.Skip(text, start)
			err = json.Unmarshal(text[start:i], &page.ListMeta)
		default:
			hasItems = hasItems || (name == "items" && text[start] == 'n')
			i = jsonscan.Skip(text, start)
		}
		if err != nil {
			return listPage{}, err
		}
	}
	if !hasItems {
		return listPage{}, errNotAList
	}
	return page, nil
}

// itemDecoder turns list items and the objects of watch events into Raws, pruned as a Target asks.
type itemDecoder struct {
	mask *fieldmask.Mask
	// typePrefix adds kind and apiVersion, which the items of a built-in list lack. It matches the bytes of a watch
	// event, so that an object has the same digest from either.
	typePrefix string
	scratch    []byte
}

func newItemDecoder(target Target) *itemDecoder {
	mask := cmp.Or(target.Mask, fieldmask.Everything())
	if target.needsOnlyMetadata() {
		// The server's kind would be PartialObjectMetadata.
		only := &fieldmask.Mask{}
		only.AddPath("metadata").Merge(mask.Field("metadata"))
		mask = only
	}
	return &itemDecoder{mask: mask, typePrefix: fmt.Sprintf(`{"kind":%q,"apiVersion":%q,`, target.Kind.Kind, target.APIVersion())}
}

// decodeAll takes the offset of a list in valid JSON, and also returns the one after it.
func (d *itemDecoder) decodeAll(text []byte, start int) (objects []object.Raw, i int, err error) {
	more := false
	for i, more = jsonscan.Next(text, start+1); more; i, more = jsonscan.Next(text, i) {
		var raw object.Raw
		if raw, i, err = d.decode(text, i); err != nil {
			return nil, 0, err
		}
		objects = append(objects, raw)
	}
	return objects, i, nil
}

// decode takes the offset of an object in valid JSON, and also returns the one after it.
func (d *itemDecoder) decode(text []byte, start int) (raw object.Raw, end int, err error) {
	if text[start] != '{' {
		return raw, 0, errNoMetadata
	}
	// Every mask keeps the names, and the pruned object is quicker to search.
	d.scratch, end = d.mask.AppendPrunedAt(d.scratch[:0], text, start)
	metadata, found := jsonscan.Field(d.scratch, 0, "metadata")
	if !found || d.scratch[metadata] != '{' {
		return raw, 0, errNoMetadata
	}
	prefix := "{"
	if _, found := jsonscan.Field(d.scratch, 0, "kind"); !found {
		prefix = d.typePrefix
	}
	body := append(append(make([]byte, 0, len(prefix)+len(d.scratch)), prefix...), d.scratch[1:]...)
	key := object.Key{Namespace: textField(d.scratch, metadata, "namespace"), Name: textField(d.scratch, metadata, "name")}
	if err := checkDecodable(body); err != nil {
		return raw, 0, fmt.Errorf("%s cannot be decoded: %w", key, err)
	}
	return object.NewRaw(key, body), end, nil
}

// textField returns a copy of a string in the object at an offset, or "".
func textField(text []byte, start int, name string) string {
	if value, found := jsonscan.Field(text, start, name); found && text[value] == '"' {
		return string(jsonscan.Unquote(text[value:jsonscan.Skip(text, value)]))
	}
	return ""
}
