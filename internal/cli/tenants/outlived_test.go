package tenants

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/fakeapi"
)

const ourFinalizer = workload.FinalizerPrefix + "key"

// withoutNamespace is a tenant's workspace that has a held Service, and lacks its namespace until that is created.
type withoutNamespace struct {
	mayCreate, created bool
	writes             []string
}

func (k *withoutNamespace) serve(req *http.Request) (*http.Response, error) {
	switch {
	case req.Method == http.MethodPatch && !k.created:
		return fakeapi.Refuse(apierrors.NewNotFound(kube.Namespaces, "shop"))
	case req.Method == http.MethodPost && !k.mayCreate:
		return fakeapi.Refuse(apierrors.NewForbidden(kube.Namespaces, "shop", errors.New("no claim")))
	case req.Method != http.MethodGet:
		k.created, k.writes = true, append(k.writes, req.Method)
	}
	return fakeapi.Reply(metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Name: "shop", Finalizers: []string{ourFinalizer}},
	})
}

func TestASourceThatOutlivedItsNamespace(t *testing.T) {
	for name, test := range map[string]struct {
		mayCreate, deleted bool
		writes, refusal    string
	}{
		"is freed":                          {mayCreate: true, deleted: true, writes: "POST PATCH DELETE"},
		"is not deleted with the namespace": {mayCreate: true, writes: "POST PATCH"},
		"is never passed off as released":   {deleted: true, refusal: "kubectl --server=https://kcp.test/clusters/tenant create namespace shop"},
	} {
		server := &withoutNamespace{mayCreate: test.mayCreate}
		via := &kcp.Workspace{
			Console: terminal.Console{Progress: io.Discard}, Server: "https://kcp.test",
			API: &remote.API{Config: &rest.Config{Transport: fakeapi.Transport(server.serve)}},
		}
		// It has its namespace's name, so that the 404's details cannot tell the two apart.
		o := Object{resource: kube.Services.WithVersion("v1"), address: "https://kcp.test/virtual", via: via, meta: &kube.Object{
			Cluster: "tenant", ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "shop"},
		}}
		if test.deleted {
			o.meta.DeletionTimestamp = new(metav1.Now())
		}
		err := o.Release(t.Context(), ourFinalizer)
		if writes := strings.Join(server.writes, " "); writes != test.writes {
			t.Errorf("%s: the writes are %q, want %q", name, writes, test.writes)
		}
		if (err != nil) != (test.refusal != "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
