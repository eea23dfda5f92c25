package admission

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// trial is one write on its way through the cluster.
type trial struct {
	*Handler
	resource schema.GroupVersionResource
	source   upstream.Source
	// namespace is where in the cluster it is tried.
	namespace string
	standIn   bool
	// content is the source's, and gains the cluster's defaults.
	content kube.Map
}

// run takes an empty object as the old one of a create.
func (t *trial) run(ctx context.Context, old *kube.Object) (admissionv1.AdmissionResponse, error) {
	copied, err := t.Cluster.Copy(t.source.Key)
	if err == nil {
		err = t.chooseNamespace(ctx)
	}
	if err != nil {
		return admissionv1.AdmissionResponse{}, err
	}
	// The copy of an earlier namesake may be on its way out, or about to be taken over.
	predecessor := copied != nil && (old.UID == "" || !translate.MadeFrom(copied, t.source.Object))
	if predecessor {
		copied = nil
	}
	given := kube.Field[any](t.source.Object, "spec")
	steps := t.foldRepeats()
	warnings, err := t.try(ctx, old, copied)
	if t.Shares != nil && t.Shares.HasRoom(t.source.Key.Cluster, err) {
		err = errUnsure // Its namespace will be given a larger share.
	}
	response, err := verdict(outcome{
		err: err, warnings: warnings, predecessor: predecessor, standIn: t.standIn,
		refusedBefore: old.Annotations[workload.AnnotationError] != "" && reflect.DeepEqual(old.Content("status"), t.source.Content("status")),
	}, func(text string) string {
		return translate.Message(text, t.source.Key, t.source.Object, t.namespace)
	})
	if err == nil && response.Allowed && !reflect.DeepEqual(t.content["spec"], given) {
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		response.Patch, err = json.Marshal(append(steps, kube.Step{Op: "add", Path: "/spec", Value: t.content["spec"]}))
	}
	return response, err
}

// foldRepeats sets the content, and returns the steps of a JSON patch for what it has changed outside that.
func (t *trial) foldRepeats() []kube.Step {
	t.content = t.source.Content()
	aliases := translate.FoldRepeats(t.source.Key.Resource, t.content)
	if translate.RunsPods(t.source.Key.Resource) {
		spec, _ := json.Marshal(t.content["spec"]) // It was decoded from JSON.
		t.source.SetField("spec", spec)
	}
	if aliases == "" || t.source.Key.Resource != kube.Pods {
		return nil
	}
	return []kube.Step{kube.SetAnnotation(workload.AnnotationPortAliases, aliases)}
}

func (t *trial) chooseNamespace(ctx context.Context) (err error) {
	key := t.source.Key
	if own := t.Cluster.NamespaceObject(key.Cluster, key.Namespace); own != nil && own.DeletionTimestamp == nil {
		t.namespace = own.Name
	} else if key.Namespace != "" {
		t.standIn = true
		t.namespace, err = t.StandIn.name(ctx)
	}
	return err
}

// try returns the cluster's warnings and its refusal. copied may be nil.
func (t *trial) try(ctx context.Context, old, copied *kube.Object) ([]string, error) {
	desired, err := t.Preview(ctx, t.source, copied)
	if err != nil {
		return nil, err
	}
	if copied == nil {
		return t.create(ctx, desired, translate.CopyName(t.source.Key.Resource, t.source.Name))
	}
	if warnings, ok := t.tryQuickly(ctx, desired, old, copied); ok {
		return warnings, nil
	}
	// Only a create tells defaults from what webhooks add. It runs beside the update, and its refusal means nothing.
	var creating sync.WaitGroup
	if resource := t.source.Key.Resource; !translate.Custom(resource) && !translate.FixedPods(resource) && resource != kube.Claims {
		creating.Go(func() { _, _ = t.create(ctx, desired, "trial-"+rand.String(8)) })
	}
	updated, err := t.update(ctx, desired, copied)
	if creating.Wait(); err == nil && t.source.Key.Resource == kube.Services && t.source.Annotations[workload.AnnotationIgnoreFields] == "" {
		translate.DropCleared(t.content, updated.Object)
	}
	return updated.Warnings, err
}

func (t *trial) create(ctx context.Context, desired *translate.Desired, name string) ([]string, error) {
	body := desired.Create()
	if metadata, ok := body["metadata"].(kube.Map); ok {
		maps.Copy(metadata, kube.Map{"name": name, "namespace": t.namespace, "resourceVersion": ""})
	}
	created, err := kube.DryRun(ctx, t.Client, kube.Ref{Resource: t.resource, Namespace: t.namespace}, body)
	// kcp has a custom resource's defaults in its schema.
	if err == nil && !translate.Custom(t.source.Key.Resource) {
		addDefaults(t.content, body, created.Object)
	}
	return created.Warnings, err
}

func (t *trial) update(ctx context.Context, desired *translate.Desired, copied *kube.Object) (updated kube.Trial, err error) {
	ref := t.refOf(copied)
	if desired.NeedsLive() {
		if copied, err = kube.Get[kube.Object](ctx, t.Client, ref); err != nil {
			return updated, err
		}
	}
	updated, err = kube.DryRun(ctx, t.Client, ref, desired.Update(copied))
	if translate.Immutable(err) && (t.source.Flag(workload.AnnotationRecreate) || len(desired.Resources(copied)) > 0) {
		return updated, errors.Join(errUnsure, err) // The copy will be made anew, or resized.
	}
	return updated, err
}

func (t *trial) refOf(copied *kube.Object) kube.Ref {
	return kube.Ref{Resource: t.resource, Namespace: copied.Namespace, Name: copied.Name}
}
