package admission

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

func TestOnlyKubernetesOwnDefaultsReachTheSource(t *testing.T) {
	parse := func(text string) (object kube.Map) {
		if err := yaml.Unmarshal([]byte(text), &object); err != nil {
			t.Fatal(err)
		}
		return object
	}
	source := parse(`spec: {serviceAccountName: own, containers: [{name: app}]}`)
	sent := parse(`spec: {dnsConfig: {}, containers: [{name: app}], volumes: [{name: ours}]}`)
	addDefaults(source, sent, parse(`
metadata:
  managedFields:
  - manager: syncer
    fieldsV1:
      f:spec:
        f:serviceAccountName: {}
        f:securityContext: {}
        f:dnsConfig: {f:options: {}}
        f:containers: {'k:{"name":"app"}': {.: {}, f:name: {}, f:imagePullPolicy: {}}}
        f:volumes: {'k:{"name":"ours"}': {.: {}, f:name: {}, f:emptyDir: {}}}
spec:
  serviceAccountName: default
  securityContext: {runAsUser: 7}
  dnsConfig: {options: [{name: a}]}
  containers: [{name: injected, imagePullPolicy: Never}, {name: app, imagePullPolicy: Always, env: [{name: INJECTED}]}]
  volumes: [{name: ours, emptyDir: {}}]`))
	if diff := cmp.Diff(parse(`spec: {serviceAccountName: own, securityContext: {}, containers: [{name: app, imagePullPolicy: Always}]}`), source); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyASureRefusalIsAVerdict(t *testing.T) {
	invalid := func(detail string) error {
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, "web", field.ErrorList{field.Invalid(field.NewPath("spec"), 1, detail)})
	}
	forbidden := func(detail string) error { return apierrors.NewForbidden(kube.Pods, "web", errors.New(detail)) }
	for name, c := range map[string]struct {
		outcome
		want string
	}{
		"taken":                     {outcome{warnings: []string{"mind kcp-1"}}, "allowed: mind shop"},
		"invalid":                   {outcome{err: invalid("not in kcp-1")}, "refused: Invalid value: 1: not in shop"},
		"our own refusal":           {outcome{err: translate.Refusal("no")}, "refused: "},
		"over the quota":            {outcome{err: forbidden("exceeded quota")}, "refused: "},
		"a namesake's quota":        {outcome{err: forbidden("exceeded quota"), predecessor: true}, "unsure"},
		"a namesake":                {outcome{err: apierrors.NewAlreadyExists(kube.Pods, "web"), predecessor: true}, "allowed: "},
		"a port in use":             {outcome{err: invalid("already allocated")}, `allowed: Service "web" is invalid: spec: Invalid value: 1: already allocated`},
		"stored with an error":      {outcome{err: translate.Refusal("no"), refusedBefore: true}, "allowed: no"},
		"a webhook":                 {outcome{err: apierrors.NewBadRequest("admission webhook says no")}, "refused: "},
		"a webhook in the stand-in": {outcome{err: apierrors.NewBadRequest("admission webhook says no"), standIn: true}, "allowed: admission webhook says no"},
		"a webhook misses a Secret": {outcome{err: apierrors.NewBadRequest("admission webhook says not found")}, "allowed: admission webhook says not found"},
		"a new namespace":           {outcome{err: forbidden("error looking up service account kcp-1/default")}, "unsure"},
		"our own rights":            {outcome{err: forbidden(`User "syncer" cannot create`)}, "unsure"},
		"a broken webhook":          {outcome{err: apierrors.NewInternalError(errors.New("failed calling webhook"))}, "unsure"},
	} {
		response, err := verdict(c.outcome, strings.NewReplacer("kcp-1", "shop").Replace)
		got := "allowed: " + strings.Join(response.Warnings, "")
		if err != nil {
			got = "unsure"
		} else if !response.Allowed {
			if got = "refused: "; response.Result.Details != nil && len(response.Result.Details.Causes) > 0 {
				got += response.Result.Details.Causes[0].Message
			}
		}
		if got != c.want {
			t.Errorf("%s: it is %q", name, got)
		}
	}
}

func TestOnlyAnEditThatRemovesNothingIsTriedQuickly(t *testing.T) {
	const stored = `{replicas: 1, unset: null, containers: [{name: app, args: [a]}]}`
	for sent, want := range map[string]bool{
		stored: true,
		`{replicas: 2, paused: true, containers: [{name: web, args: [b, c]}, {name: more}]}`: true,
		`{containers: [{name: app, args: [a]}]}`:                                             false,
		`{replicas: 1, containers: [{name: app}]}`:                                           false,
		`{replicas: 1, containers: [{name: app, args: []}]}`:                                 false,
		`{replicas: 1, containers: {name: app}}`:                                             false,
	} {
		var a, b kube.Map
		if err := errors.Join(yaml.Unmarshal([]byte(sent), &a), yaml.Unmarshal([]byte(stored), &b)); err != nil {
			t.Fatal(err)
		}
		if covers(a, b) != want {
			t.Errorf("%s covers %s: %t", sent, stored, !want)
		}
	}
}
