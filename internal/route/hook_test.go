package route

import (
	"slices"
	"strings"
	"testing"

	"github.com/syncer/syncer/pkg/apis/workload"
)

var (
	westPass = PassOf(workload.Identity{Cluster: "location", Name: "west", UID: "1"})
	policy   = Hook{Sort: Validating, Workspace: "shop", Object: "policy.example.com", Name: "check.example.com"}
)

func TestHooksTokenSurvivesItsURL(t *testing.T) {
	for _, hook := range []Hook{policy, {Sort: NewPod, Workspace: "shop"}} {
		passes := []Pass{westPass.For(hook), PassOf(workload.Identity{Name: "east", UID: "2"}).For(hook)}
		path := AdmissionPath(passes)
		if got := ParsePasses(strings.TrimPrefix(path, AdmissionPrefix)); !slices.Equal(got, passes) || strings.Contains(path, westPass.Token) {
			t.Errorf("%s is read as %v, or shows the target's own token", path, got)
		}
		if got, genuine := westPass.HookOf(passes[0].Token); got != hook || !genuine || !IsForHook(passes[0].Token) || IsForHook(westPass.Token) {
			t.Errorf("the token of %v is for %v: %t", hook, got, genuine)
		}
	}
}

func TestHooksTokenIsGoodForThatHookAlone(t *testing.T) {
	own := westPass.For(policy)
	named, proof, _ := strings.Cut(own.Token, hookSeparator)
	tokens := []string{
		"", named, named + hookSeparator, own.Token + "A", westPass.Token, own.For(policy).Token,
		PassOf(workload.Identity{Cluster: "location", Name: "west", UID: "2"}).For(policy).Token,
	}
	for _, other := range []Hook{
		{MutatingExported, policy.Workspace, policy.Object, policy.Name}, {policy.Sort, "bank", policy.Object, policy.Name},
		{policy.Sort, policy.Workspace, "other", policy.Name}, {policy.Sort, policy.Workspace, policy.Object, "other"},
	} {
		named, _, _ := strings.Cut(westPass.For(other).Token, hookSeparator)
		tokens = append(tokens, named+hookSeparator+proof)
	}
	for _, token := range tokens {
		if hook, genuine := westPass.HookOf(token); genuine {
			t.Errorf("%q passes for %v", token, hook)
		}
	}
}
