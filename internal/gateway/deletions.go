package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// deletionPatience is how long the answer to a delete waits for a syncer's finalizer.
const deletionPatience = 2 * time.Second

// awaitDeletion holds kcp's answer back until the deleted objects are gone, as they would be on Kubernetes.
// A client that deletes one and makes it again would otherwise be told that it exists.
func (c caller) awaitDeletion(ctx context.Context, path string, at address, answer *http.Response) error {
	if answer.StatusCode >= http.StatusMultipleChoices {
		return nil
	}
	data, err := io.ReadAll(io.LimitReader(answer.Body, maxBody))
	if err != nil {
		return err
	}
	answer.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(data), answer.Body), answer.Body}
	ctx, cancel := context.WithTimeout(ctx, deletionPatience)
	defer cancel()
	for _, object := range deletedObjects(data) {
		objectPath := path
		if at.name == "" {
			objectPath += "/" + url.PathEscape(object.Name)
		}
		for pause := 20 * time.Millisecond; onlySyncersHold(object.ObjectMeta) && ctx.Err() == nil; pause += pause / 2 {
			live, err := kube.Read[metav1.PartialObjectMetadata](ctx, c.kcp, objectPath)
			if err != nil || live.UID != object.UID || live.DeletionTimestamp == nil {
				break
			}
			object = *live
			retry.Sleep(ctx, pause)
		}
	}
	return nil
}

// deletedObjects reads one object or a list. It finds none in anything else, such as a list that was cut short.
func deletedObjects(data []byte) []metav1.PartialObjectMetadata {
	var answer struct {
		metav1.PartialObjectMetadata
		Items []metav1.PartialObjectMetadata `json:"items"`
	}
	if json.Unmarshal(data, &answer) != nil {
		return nil
	}
	return append(answer.Items, answer.PartialObjectMetadata)
}

func onlySyncersHold(object metav1.ObjectMeta) bool {
	return len(object.Finalizers) > 0 &&
		!slices.ContainsFunc(object.Finalizers, func(name string) bool { return !strings.HasPrefix(name, workload.FinalizerPrefix) })
}
