package watch

import (
	"fmt"
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/syncer/syncer/internal/kube"
)

func object(name string, uid types.UID, version int) *kube.Object {
	return &kube.Object{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: uid, ResourceVersion: fmt.Sprint(version)}}
}

func TestStoreGoesBackOnlyThroughAList(t *testing.T) {
	var s store
	s.put(object("a", "1", 10), nil)
	if _, changed := s.put(object("a", "1", 9), nil); changed {
		t.Error("a late event replaced a newer state")
	}
	if changes := s.replace([]*kube.Object{object("a", "1", 9)}); len(changes) != 1 || s.get("", "default", "a").ResourceVersion != "9" {
		t.Errorf("the list of a restored server gave %+v", changes)
	}
}

func TestLateDeletionSparesANamesake(t *testing.T) {
	var s store
	s.put(object("a", "new", 10), nil)
	if _, changed := s.remove(object("a", "old", 9)); changed {
		t.Error("the new object was removed")
	}
}

func TestAnswerThatCrossedADeletionIsNotCached(t *testing.T) {
	var s store
	ticket := Ticket(s.removals)
	s.remove(object("a", "1", 11))
	if _, changed := s.put(object("a", "1", 10), &ticket); changed {
		t.Error("a deleted object came back")
	}
}

func TestChangesAddUpToTheContent(t *testing.T) {
	objects := rapid.Custom(func(t *rapid.T) *kube.Object {
		o := object(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "name"), rapid.SampledFrom([]types.UID{"1", "2"}).Draw(t, "uid"), rapid.IntRange(1, 6).Draw(t, "version"))
		o.Cluster = rapid.SampledFrom([]string{"x", "y"}).Draw(t, "cluster")
		return o
	})
	key := func(o *kube.Object) string { return o.Cluster + "|" + o.Name }
	state := func(o *kube.Object) string { return string(o.UID) + "@" + o.ResourceVersion }
	rapid.Check(t, func(t *rapid.T) {
		var s store
		told := map[string]string{}
		tell := func(change Change, changed bool) {
			if changed && change.New == nil {
				delete(told, key(change.Old))
			} else if changed {
				told[key(change.New)] = state(change.New)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"put":    func(t *rapid.T) { tell(s.put(objects.Draw(t, "object"), nil)) },
			"remove": func(t *rapid.T) { tell(s.remove(objects.Draw(t, "object"))) },
			"list": func(t *rapid.T) {
				for _, change := range s.replace(rapid.SliceOfNDistinct(objects, 0, 3, key).Draw(t, "list")) {
					tell(change, true)
				}
			},
			"": func(t *rapid.T) {
				content := map[string]string{}
				for _, o := range s.list("", "") {
					content[key(o)] = state(o)
				}
				if !maps.Equal(told, content) || s.size != len(content) || s.size == 0 && len(s.clusters) > 0 {
					t.Fatalf("subscribers know %v, and the store holds %d: %v", told, s.size, s.clusters)
				}
			},
		})
	})
}
