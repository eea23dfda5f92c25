package twins

import (
	"encoding/base64"
	"encoding/json"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/syncer/syncer/internal/route"
)

func crdWith(clientConfig string) []byte {
	return toJSON(`{metadata: {name: widgets.example.com}, spec: {conversion: {webhook: {` + clientConfig + `}}}}`)
}

// admitted returns what kcp stores of a write.
func (w Workspace) admitted(crd, stored []byte) []byte {
	steps := w.PointAtGateway(object(crd), object(stored))
	if len(steps) == 0 {
		return crd
	}
	return must(must(jsonpatch.DecodePatch(must(json.Marshal(steps)))).Apply(crd))
}

func (w Workspace) injected(stored []byte, ca string) []byte {
	patch := crdWith(`clientConfig: {caBundle: ` + base64.StdEncoding.EncodeToString([]byte(ca)) + `}`)
	return w.admitted(must(jsonpatch.MergePatch(stored, patch)), stored)
}

func (w Workspace) requirePointed(t *testing.T, when string, stored []byte, ca string) {
	t.Helper()
	crd := object(stored)
	if own := ConversionService(crd); own.Service == nil || own.Service.Name != "hook" || string(own.CABundle) != ca ||
		string(ConversionWay(crd).CABundle) != string(w.Gateway.CA) || len(w.PointAtGateway(crd, crd)) > 0 {
		t.Fatalf("%s, the CRD is %s, want the tenant's CA %q", when, stored, ca)
	}
}

func TestConversionIsPointedAtTheGatewayWithoutAFight(t *testing.T) {
	w, written := shop(), crdWith(toService)
	stored := w.admitted(written, written)
	w.requirePointed(t, "when it is made", stored, "own")
	if got := hookAt(ConversionWay(object(stored))); got != (route.Hook{Sort: route.Conversion, Workspace: "shop", Object: "widgets.example.com"}) {
		t.Errorf("kcp calls %v", got)
	}

	stored = w.injected(stored, "renewed")
	w.requirePointed(t, "after a CA injector's write", stored, "renewed")
	if again := w.injected(stored, "renewed"); !jsonpatch.Equal(again, stored) {
		t.Errorf("the injector's next write changes it, to %s", again)
	}
	if upgraded := w.admitted(crdWith(`clientConfig: {service: {namespace: system, name: hook}}`), stored); !jsonpatch.Equal(upgraded, stored) {
		t.Errorf("a manifest without the CA changes it, to %s", upgraded)
	}

	w.Gateway.CA = []byte("the gateway's next")
	w.requirePointed(t, "when the gateway has a new CA", w.admitted(stored, stored), "renewed")
}

func TestConversionAtAURLIsLeftAlone(t *testing.T) {
	w, written := shop(), crdWith(toService)
	if steps := w.PointAtGateway(object(crdWith(toURL)), object(w.admitted(written, written))); steps != nil {
		t.Errorf("it is patched with %v", steps)
	}
}

func TestNudgeIsUndoneAndNoOtherWrite(t *testing.T) {
	stored := must(jsonpatch.MergePatch(crdWith(toService), toJSON(`{metadata: {managedFields: [{manager: helm}]}, spec: {group: example.com, versions: [{name: v1}]}}`)))
	nudged := must(jsonpatch.MergePatch(stored, must(json.Marshal(Nudge))))
	nudged = must(jsonpatch.MergePatch(nudged, toJSON(`{metadata: {managedFields: [{manager: syncer}]}}`)))
	undo := must(jsonpatch.DecodePatch(must(json.Marshal(UndoNudge(object(nudged), stored)))))
	if got := must(undo.Apply(nudged)); !jsonpatch.Equal(got, stored) {
		t.Errorf("it becomes %s", got)
	}
	if steps := UndoNudge(object(stored), stored); steps != nil {
		t.Errorf("a tenant's write is undone with %v", steps)
	}
}
