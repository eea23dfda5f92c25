package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const askOperator = "Ask the location's operator to run `kubectl kcp workload doctor`."

// Workspace is what a tenant can read of their own workspace.
type Workspace struct {
	Run
	Bindings Fact[[]Binding]
	// Placements are read on kcp v0.11 only.
	Placements Fact[[]Placement]
	// Targets are those of the bound locations, which most tenants may not read.
	Targets []*workload.SyncTarget
	// OfferedGateway is the address of the location's, if that is known.
	OfferedGateway string
	// Served may hold the healthy groups' resources beside an error.
	Served Fact[[]string]

	// Webhooks, Namespaces and Objects, by resource, are read by doctor alone.
	Webhooks   Fact[[]Webhook]
	Namespaces Fact[[]*Object]
	Objects    map[string]Fact[[]*Object]
}

// Placement is the object of kcp v0.11 that chooses a target for a workspace's namespaces.
type Placement struct {
	Name, Location string
	Conditions     []workload.Condition
}

// Synced returns the resources that a syncer copies from this workspace.
func (w *Workspace) Synced() []string {
	resources := []string{"configmaps", "secrets"}
	for _, b := range w.Bindings.Value {
		resources = append(resources, b.Resources...)
		if quotas := kube.Quotas.String(); b.Claims != nil && b.Claims.On(quotas).Usable() && b.Offered.Index(quotas) >= 0 {
			resources = append(resources, quotas)
		}
	}
	slices.Sort(resources)
	return slices.DeleteFunc(slices.Compact(resources), w.Can.Withholds)
}

// Check looks at the bindings, then at every namespace, then at every synced object.
func (w *Workspace) Check() []Finding {
	findings := w.checkBindings()
	if w.Bindings.Err != nil || len(w.Bindings.Value) == 0 {
		return findings
	}
	return slices.Concat(findings, []Finding{w.checkServed()}, w.checkNamespaces(), w.checkSplit(), w.checkTargets(), w.checkObjects(), w.checkWebhooks(),
		[]Finding{w.checkGateway()})
}

func (w *Workspace) checkBindings() (findings []Finding) {
	t := topic{check: "binding"}
	if w.Bindings.Err != nil {
		return []Finding{t.unchecked(w.Bindings.Err)}
	}
	bind := w.plugin("bind") + " " + variable("LOCATION")
	for _, b := range w.Bindings.Value {
		findings = append(findings, w.checkBinding(topic{t.check, b.Name}, b))
	}
	if len(findings) == 0 {
		return []Finding{t.is(Failed, "workspace %s binds no location, so nothing in it runs", w.Path).advise("Bind one, by its path:", bind)}
	}
	if !w.Can.PlacesNamespaces {
		return findings
	}
	return append(findings, w.checkPlacements(bind)...)
}

func (w *Workspace) checkPlacements(bind string) (findings []Finding) {
	t := topic{check: "scheduling"}
	if w.Placements.Err != nil {
		return []Finding{t.unchecked(w.Placements.Err)}
	}
	for _, p := range w.Placements.Value {
		f := topic{t.check, p.Name}.is(OK, "kcp has chosen a cluster of %s", p.Location)
		if failing := falseConditions(p.Conditions); len(failing) > 0 {
			f = topic{t.check, p.Name}.is(Failed, "kcp finds no cluster of %s for this Placement", p.Location).list(failing).
				advise("A cluster must match its selectors, be ready and uncordoned, and accept every bound API. " + askOperator).
				inspect(w.kubectl("describe", "placements/"+p.Name))
		} else if !slices.ContainsFunc(p.Conditions, func(c workload.Condition) bool { return c.Type == "Scheduled" }) {
			f = topic{t.check, p.Name}.is(Waiting, "kcp has not yet chosen a cluster of %s", p.Location)
		}
		findings = append(findings, f)
	}
	return orElse(findings, t.is(Failed, "the workspace has no Placement, so kcp places nothing").advise("Bind the location again:", bind))
}

func (w *Workspace) checkServed() Finding {
	t := topic{check: "api"}
	missing := slices.DeleteFunc(w.Synced(), func(resource string) bool { return slices.Contains(w.Served.Value, resource) })
	switch {
	case len(missing) == 0:
		return t.is(OK, "the workspace serves every bound API")
	case w.Served.Err != nil:
		return t.unchecked(w.Served.Err)
	}
	return t.is(Failed, "bound, but not served: %s", strings.Join(missing, ", ")).
		advise("A new API takes kcp some seconds. If this lasts: " + askOperator)
}

func (w *Workspace) checkNamespaces() (findings []Finding) {
	t := topic{check: "placement"}
	if w.Namespaces.Err != nil {
		return []Finding{t.unchecked(w.Namespaces.Err)}
	}
	for _, namespace := range w.Namespaces.Value {
		if isPlaceable(namespace) {
			findings = append(findings, w.checkNamespace(namespace))
		}
	}
	return orElse(findings, t.is(OK, "no namespace is to be placed"))
}

func (w *Workspace) checkNamespace(namespace *Object) Finding {
	t := topic{"placement", namespace.Name}
	switch {
	case workload.IsSystemNamespace(namespace.Name):
		return t.is(Failed, "this namespace is never placed").advise("Use another one.")
	case w.Can.PlacesNamespaces:
		return w.checkStateLabels(t, namespace)
	case namespace.flag(workload.AnnotationExclude):
		return t.is(Failed, "its annotation %s keeps it off every cluster", workload.AnnotationExclude).
			advise("To have it run:", w.kubectl(namespace.args("annotate", workload.AnnotationExclude+"-")...))
	}
	placement, _ := placementOf(namespace, w.binding().LocationCluster)
	f := w.judgePlacement(t, namespace, placement)
	_, ownSelector := namespace.Annotations[workload.AnnotationSelector]
	switch bySelector := strings.Contains(placement.Reason, "selector"); {
	case bySelector && ownSelector:
		return f.advise("Correct the namespace's selector, or remove it:",
			w.kubectl(namespace.args("annotate", workload.AnnotationSelector+"-")...))
	case bySelector && w.binding().Location != "":
		return f.advise("Correct the binding's selector, or allow every cluster:", w.plugin("bind", w.binding().Location, "--selector="))
	case f.Status == Failed:
		return f.advise(askOperator)
	}
	return f
}

func (w *Workspace) checkStateLabels(t topic, namespace *Object) Finding {
	staying, leaving := labelledTargets(namespace)
	switch {
	case len(staying) > 0:
		return t.is(OK, "on %s", w.describeTargets(staying))
	case len(leaving) > 0:
		return t.is(Failed, "kcp is taking it off %s, and has no other cluster for it", w.describeTargets(leaving)).advise(askOperator)
	}
	return t.is(w.waitingOrStuck(namespace.CreationTimestamp.Time), "kcp has not placed it").
		advise("A Placement that is scheduled must select this namespace.").inspect(w.kubectl("get", "placements", "--output=yaml"))
}

// binding returns the one binding that a workspace of current kcp can have, or the zero Binding.
func (w *Workspace) binding() Binding {
	if len(w.Bindings.Value) == 0 {
		return Binding{}
	}
	return w.Bindings.Value[0]
}

// keysOf returns the keys of the targets that run a namespace.
func (w *Workspace) keysOf(namespace *Object) []string {
	if namespace == nil {
		return nil
	}
	if w.Can.PlacesNamespaces {
		staying, _ := labelledTargets(namespace)
		return staying
	}
	if placement, location := placementOf(namespace, w.binding().LocationCluster); placement.Target != nil {
		return []string{workload.Identity{Cluster: location, Name: placement.Target.Name}.Key()}
	}
	return nil
}

func (w *Workspace) target(key string) *workload.SyncTarget {
	if i := slices.IndexFunc(w.Targets, func(t *workload.SyncTarget) bool { return t.Identity().Key() == key }); i >= 0 {
		return w.Targets[i]
	}
	return nil
}

// describeTargets names targets as far as the tenant can know them.
func (w *Workspace) describeTargets(keys []string, namespaces ...*Object) string {
	names := map[string]string{}
	for _, target := range w.Targets {
		names[target.Identity().Key()] = target.Name
	}
	for _, namespace := range namespaces {
		if placement, location := placementOf(cmp.Or(namespace, &Object{}), ""); placement.Target != nil {
			names[workload.Identity{Cluster: location, Name: placement.Target.Name}.Key()] = placement.Target.Name
		}
	}
	var described []string
	for _, key := range keys {
		described = append(described, cmp.Or(names[key], "the target with key "+key))
	}
	return strings.Join(described, " and ")
}

func (w *Workspace) checkTargets() []Finding {
	var keys []string
	for _, namespace := range w.Namespaces.Value {
		keys = append(keys, w.keysOf(namespace)...)
	}
	slices.Sort(keys)
	return w.checkHeartbeats(slices.Compact(keys))
}

func (w *Workspace) checkHeartbeats(keys []string) (findings []Finding) {
	hidden := false
	for _, key := range keys {
		target := w.target(key)
		if target == nil {
			hidden = true
			continue
		}
		f := w.judgeHeartbeat(topic{"heartbeat", target.Name}, target)
		if f.Status == Failed {
			f = f.advise(askOperator)
		}
		findings = append(findings, f)
	}
	if hidden {
		findings = append(findings, topic{check: "heartbeat"}.is(Skipped,
			"not checked: you cannot read the sync target, which is usual for a tenant"))
	}
	return findings
}
