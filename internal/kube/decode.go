package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unique"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// Decoding objects is the syncer's largest cost. encoding/json would scan each
// byte of a watch event seven times; its successor reads a stream in one pass.

// lenient takes whatever encoding/json would.
var lenient = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Decode reads one object.
func Decode(data []byte) (*Object, error) {
	o := &Object{}
	return o, o.UnmarshalJSON(data)
}

// UnmarshalJSON lets encoding/json read an object too.
func (o *Object) UnmarshalJSON(data []byte) error { return jsonv2.Unmarshal(data, o, lenient) }

// UnmarshalJSONFrom keeps the metadata decoded and everything else as it came.
func (o *Object) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	if start, err := in.ReadToken(); err != nil {
		return err
	} else if start.Kind() != '{' {
		return errors.New("an API object must be a JSON object")
	}
	for {
		name, err := in.ReadToken()
		if err != nil || name.Kind() == '}' {
			return err
		}
		if err := o.readField(name.String(), in); err != nil {
			return err
		}
	}
}

func (o *Object) readField(name string, in *jsontext.Decoder) error {
	switch name {
	case "apiVersion":
		return jsonv2.UnmarshalDecode(in, &o.APIVersion)
	case "kind":
		return jsonv2.UnmarshalDecode(in, &o.Kind)
	case "metadata":
		return o.readMetadata(in)
	}
	value, err := in.ReadValue()
	o.fields, o.Size = append(o.fields, field{name, bytes.Clone(value)}), o.Size+int32(len(value))
	return err
}

// readMetadata drops what the syncer never reads.
func (o *Object) readMetadata(in *jsontext.Decoder) error {
	var metadata struct {
		metav1.ObjectMeta
		Managers []struct {
			Manager     string                            `json:"manager"`
			Operation   metav1.ManagedFieldsOperationType `json:"operation"`
			Subresource string                            `json:"subresource"`
			Fields      jsontext.Value                    `json:"fieldsV1"`
		} `json:"managedFields"`
	}
	if err := jsonv2.UnmarshalDecode(in, &metadata); err != nil {
		return err
	}
	for _, entry := range metadata.Managers {
		if entry.Manager == workload.FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply &&
			entry.Subresource == "" && entry.Fields.Kind() == '{' {
			o.applied = unique.Make(string(entry.Fields))
			o.Applied = o.applied.Value()
		}
	}
	o.ObjectMeta = metadata.ObjectMeta
	o.Cluster = o.Annotations[workload.AnnotationCluster]
	delete(o.Annotations, corev1.LastAppliedConfigAnnotation)
	for _, entries := range [...]map[string]string{o.Labels, o.Annotations} {
		for key, value := range entries {
			o.Size += int32(len(key) + len(value))
		}
	}
	return nil
}

// answer is a response's body. It remembers a failure to read, which a decoder would pass off as bad JSON.
type answer struct {
	body io.Reader
	err  error
}

func (a *answer) Read(p []byte) (int, error) {
	n, err := a.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		a.err = err
	}
	return n, err
}

// streamed has decodeAnswer decode a T as it arrives.
type streamed[T any] struct{ value T }

func (s *streamed[T]) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	return jsonv2.UnmarshalDecode(in, &s.value)
}

// decodeAnswer reads a whole body from a server into result.
func decodeAnswer[T any](server string, body io.Reader, result *T) (_ *T, err error) {
	in := &answer{body: body}
	if _, streams := any(result).(jsonv2.UnmarshalerFrom); streams {
		err = jsonv2.UnmarshalRead(in, result, lenient)
	} else {
		data, _ := io.ReadAll(in) // The answer keeps the error.
		err = json.Unmarshal(data, result)
	}
	switch {
	case in.err != nil:
		return nil, &ConnectionError{Server: server, Err: in.err}
	case err != nil:
		return nil, fmt.Errorf("unreadable answer from %s: %w", server, withoutContent(err))
	}
	return result, nil
}

// withoutContent keeps a value that does not fit its field, which may be part of a Secret, out of the error.
func withoutContent(err error) error {
	if unfit, ok := errors.AsType[*jsonv2.SemanticError](err); ok {
		return fmt.Errorf("unexpected value at %q", unfit.JSONPointer)
	}
	return err
}
