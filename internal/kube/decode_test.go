package kube

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/fakeapi"
)

func streaming(body io.Reader) Client {
	return Client{URL: "https://kcp.test", Transport: fakeapi.Transport(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200, Body: io.NopCloser(body)}, nil
	})}
}

func TestObjectsDecodeAsTheyWereEncoded(t *testing.T) {
	texts := rapid.MapOf(rapid.String(), rapid.String())
	rapid.Check(t, func(rt *rapid.T) {
		at := metav1.NewTime(time.Unix(rapid.Int64Range(1, 1<<32).Draw(rt, "time"), 0))
		sent := corev1.ConfigMap{Data: texts.Draw(rt, "data"), ObjectMeta: metav1.ObjectMeta{
			Name: rapid.String().Draw(rt, "name"), UID: "u", ResourceVersion: "7", Generation: rapid.Int64().Draw(rt, "generation"),
			Labels: texts.Draw(rt, "labels"), Annotations: texts.Draw(rt, "annotations"), Finalizers: rapid.SliceOf(rapid.String()).Draw(rt, "finalizers"),
			CreationTimestamp: at, DeletionTimestamp: &at, DeletionGracePeriodSeconds: new(int64(0)),
			OwnerReferences: []metav1.OwnerReference{{Name: "owner", Controller: new(true)}},
		}}
		data, _ := json.Marshal(sent)
		got, err := Decode(data)
		if err != nil {
			rt.Fatal(err)
		}
		if diff := cmp.Diff(sent, corev1.ConfigMap{ObjectMeta: got.ObjectMeta, Data: Field[map[string]string](got, "data")}, cmpopts.EquateEmpty()); diff != "" {
			rt.Fatal(diff)
		}
	})
}

func TestOnlyOurAppliedFieldsAreKept(t *testing.T) {
	entry := func(manager, operation, subresource, fields string) string {
		return `{"manager":"` + manager + `","operation":"` + operation + `","subresource":"` + subresource + `","fieldsV1":{"` + fields + `":{}}}`
	}
	got, err := Decode([]byte(`{"metadata":{"creationTimestamp":null,"managedFields":[` + strings.Join([]string{
		entry(workload.FieldManager, "Apply", "", "f:ours"), entry(workload.FieldManager, "Update", "", "f:updated"),
		entry(workload.FieldManager, "Apply", "status", "f:status"), entry("kubectl", "Apply", "", "f:theirs"),
	}, ",") + `]}}`))
	if err != nil || got.Applied != `{"f:ours":{}}` || got.ManagedFields != nil {
		t.Errorf("it kept %s and %v: %v", got.Applied, got.ManagedFields, err)
	}
}

func TestABrokenAnswerIsNeverAShortList(t *testing.T) {
	const whole = `{"items":[{"metadata":{"name":"a"},"data":{"key":"hunter2"}},{"metadata":{"name":"b"}}],"metadata":{"resourceVersion":"7"}}`
	list := func(body io.Reader) (*Page, error) {
		return List(t.Context(), streaming(body), secret, Selector{}, 0, "")
	}
	if page, err := list(iotest.OneByteReader(strings.NewReader(whole))); err != nil || len(page.Items) != 2 || page.Metadata.ResourceVersion != "7" {
		t.Fatalf("the whole list became %+v: %v", page, err)
	}
	for cut := range len(whole) {
		if _, err := list(strings.NewReader(whole[:cut])); err == nil || strings.Contains(err.Error(), "hunter") {
			t.Errorf("a list cut at byte %d gave %v", cut, err)
		}
		if _, err := list(io.MultiReader(strings.NewReader(whole[:cut]), iotest.ErrReader(io.ErrClosedPipe))); !errors.As(err, new(*ConnectionError)) {
			t.Errorf("a connection lost at byte %d gave %v", cut, err)
		}
	}
}

func TestWatchEndsInOrderOnlyBetweenEvents(t *testing.T) {
	const added = `{"object":{"metadata":{"name":"a"},"data":{}},"type":"ADDED"}`
	const failed = `{"type":"ERROR","object":{"kind":"Status","metadata":{},"code":410,"reason":"Expired"}}`
	open := func(stream string) *Events {
		events, err := Watch(t.Context(), streaming(strings.NewReader(stream)), secret, Selector{}, "1")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(events.Close)
		return events
	}
	events := open(added + "\n" + failed + "\n")
	if kind, object, err := events.Decode(); err != nil || kind != watch.Added || object.(*Object).Name != "a" {
		t.Errorf("the first event is %s %v: %v", kind, object, err)
	}
	if kind, object, err := events.Decode(); err != nil || kind != watch.Error || object.(*metav1.Status).Code != 410 {
		t.Errorf("the second event is %s %v: %v", kind, object, err)
	}
	if _, _, err := events.Decode(); !errors.Is(err, io.EOF) {
		t.Errorf("the end is %v", err)
	}
	for cut := 1; cut < len(added); cut++ {
		if _, _, err := open(added[:cut]).Decode(); err == nil || errors.Is(err, io.EOF) {
			t.Errorf("an event cut at byte %d gave %v", cut, err)
		}
	}
	if _, _, err := open(`{"type":"ADDED"}`).Decode(); err == nil {
		t.Error("an event without an object passed")
	}
}
