package shares

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/syncer/syncer/internal/quota"
)

const (
	pods = corev1.ResourcePods
	cpu  = corev1.ResourceRequestsCPU
)

func amounts(podCount, milliCPU int64) corev1.ResourceList {
	return corev1.ResourceList{pods: *resource.NewQuantity(podCount, resource.DecimalSI), cpu: *resource.NewMilliQuantity(milliCPU, resource.DecimalSI)}
}

// cluster keeps ResourceQuotas as Kubernetes does: admission goes by the status, which follows the spec when it pleases.
type cluster struct {
	*testing.T
	random *rand.Rand
	limits corev1.ResourceList
	// seen is the controller's cache of real. It lags, except behind the controller's own writes.
	real, seen []share
	running    [][]corev1.ResourceList
}

func simulate(t *testing.T, test func(*cluster)) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := &cluster{T: t, random: rand.New(rand.NewPCG(seed, 0))}
			c.limits = amounts(2+c.random.Int64N(20), 1000+c.random.Int64N(4000))
			for range 1 + c.random.IntN(4) {
				c.addNamespace()
			}
			test(c)
		})
	}
}

func (c *cluster) addNamespace() {
	s := share{namespace: fmt.Sprint("ns-", len(c.real))}
	c.real, c.seen, c.running = append(c.real, s), append(c.seen, s), append(c.running, nil)
}

func (c *cluster) reconcile(turn string) (writes int) {
	for i, step := range plan(c.limits, c.seen, turn) {
		if !equality.Semantic.DeepEqual(step.hard, c.seen[i].hard) {
			c.real[i].hard = step.hard
			c.seen[i] = c.real[i]
			writes++
		}
	}
	return writes
}

func (c *cluster) enforce(i int) {
	if s := &c.real[i]; s.hard != nil {
		s.enforced, s.used = s.hard, amounts(0, 0)
		for _, pod := range c.running[i] {
			quota.Add(s.used, pod)
		}
	}
}

// start fails the test if a pod is admitted that takes the workspace past a limit.
func (c *cluster) start(i int, pod corev1.ResourceList) (admitted bool) {
	s := &c.real[i]
	used := maps.Clone(s.used)
	if used == nil {
		return false
	}
	quota.Add(used, pod)
	for name, hard := range s.enforced {
		if hard.Cmp(used[name]) < 0 {
			return false
		}
	}
	s.used, c.running[i] = used, append(c.running[i], pod)
	total := corev1.ResourceList{}
	for _, pod := range slices.Concat(c.running...) {
		quota.Add(total, pod)
	}
	for name, limit := range c.limits {
		if limit.Cmp(total[name]) < 0 {
			c.Fatalf("the workspace runs %s, with the limits %s", quota.Format(total), quota.Format(c.limits))
		}
	}
	return true
}

// churn does everything in a random order.
func (c *cluster) churn() {
	for turn, n := "", 0; n < 600; n++ {
		switch i, event := c.random.IntN(len(c.real)), c.random.IntN(100); {
		case event < 25:
			c.reconcile(turn)
		case event < 50:
			c.enforce(i)
		case event < 75:
			c.seen[i] = c.real[i]
		case event < 83:
			for i := range c.real {
				for c.start(i, amounts(1, 1+c.random.Int64N(400))) {
				}
			}
		case event < 91:
			c.running[i] = c.running[i][:c.random.IntN(len(c.running[i])+1)]
		case event < 95:
			turn = c.real[i].namespace
		case event < 99:
			turn = ""
		case len(c.real) < 6:
			c.addNamespace()
		}
	}
}

// settle fails the test unless the writes soon stop.
func (c *cluster) settle(turn string) {
	for range 5 {
		for i := range c.real {
			c.enforce(i)
		}
		if copy(c.seen, c.real); c.reconcile(turn) == 0 {
			if slices.ContainsFunc(plan(c.limits, c.seen, turn), func(s step) bool { return s.partial || s.raises }) {
				c.Fatal("a share waits for more, and nothing is written")
			}
			return
		}
	}
	c.Fatal("the shares keep changing")
}

func (c *cluster) free(name corev1.ResourceName) int64 {
	return quota.Count(name, c.limits[name]) - quota.Count(name, usedBy(c.real)[name])
}

func (s share) room(name corev1.ResourceName) int64 {
	return quota.Count(name, s.enforced[name]) - quota.Count(name, s.used[name])
}

func TestSharesNeverAdmitMoreThanTheLimitAndComeToRest(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.churn()
		c.settle("")
		for name := range c.limits {
			var room int64
			for _, s := range c.real {
				if room += s.room(name); s.room(name) < c.free(name)/int64(len(c.real))/2 {
					c.Errorf("%s has %d of the %d free %s", s.namespace, s.room(name), c.free(name), name)
				}
			}
			if room != c.free(name) {
				c.Errorf("the shares have room for %d %s, and the workspace for %d", room, name, c.free(name))
			}
		}
	})
}

func TestNamespaceGetsAllThatIsFreeInItsTurn(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.churn()
		for i := range c.real {
			c.settle(c.real[i].namespace)
			for name := range c.limits {
				if got := c.real[i].room(name); got != c.free(name) {
					c.Errorf("in its turn %s has %d of the %d free %s", c.real[i].namespace, got, c.free(name), name)
				}
			}
		}
	})
}

func TestLoweredLimitAdmitsNothingUntilTheExcessHasGone(t *testing.T) {
	simulate(t, func(c *cluster) {
		c.settle("")
		for i := range c.real {
			for c.start(i, amounts(1, 1)) {
			}
		}
		lowered := c.limits.Pods().Value() / 2
		c.limits = amounts(lowered, 1000)
		c.settle("")
		c.churn()
		clear(c.running)
		c.settle("ns-0")
		for c.start(0, amounts(1, 1)) {
		}
		if got := int64(len(c.running[0])); got != lowered {
			c.Errorf("%d pods start under a limit of %d", got, lowered)
		}
	})
}

func TestShareIsNotRaisedWhileAnotherHasYetToBeCounted(t *testing.T) {
	counted := share{namespace: "a", hard: amounts(1, 100), enforced: amounts(1, 100), used: amounts(1, 100)}
	if got := plan(amounts(10, 1000), []share{counted, {namespace: "b"}}, "a")[0]; got.raises || !got.partial {
		t.Errorf("it gets %s beside a namespace that may be full of pods", quota.Format(got.hard))
	}
}

func TestNearlyEvenSharesAreNotWrittenAgain(t *testing.T) {
	c := &cluster{T: t, limits: amounts(100, 10000)}
	c.addNamespace()
	c.addNamespace()
	c.settle("")
	for range 10 {
		c.start(0, amounts(1, 100))
		if copy(c.seen, c.real); c.reconcile("") > 0 {
			t.Fatalf("pod %d of a share of 50 cost a write", len(c.running[0]))
		}
	}
}
