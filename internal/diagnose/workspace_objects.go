package diagnose

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

// checkObjects traces every object, and reports the worst finding of each that has one.
func (w *Workspace) checkObjects() (findings []Finding) {
	t, total := topic{check: "object"}, 0
	var errs []error
	for _, resource := range slices.Sorted(maps.Keys(w.Objects)) {
		errs = append(errs, w.Objects[resource].Err)
		for _, object := range w.Objects[resource].Value {
			total++
			if f, found := w.worstFinding(object); found {
				findings = append(findings, f)
			}
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(severity(a.Status), severity(b.Status)) })
	if extra := len(findings) - maxDetails; extra > 0 {
		findings = append(findings[:maxDetails], t.is(findings[maxDetails].Status, "and %d more", extra))
	}
	if err := errors.Join(errs...); err != nil {
		return append(findings, t.unchecked(err))
	}
	return orElse(findings, t.is(OK, "%s, none with a problem that shows here", count(total, "object")))
}

func (w *Workspace) worstFinding(object *Object) (Finding, bool) {
	trace := Trace{
		Workspace: w, Resource: object.Resource, Name: object.Name, Namespace: object.Namespace, Object: Fact[*Object]{Value: object},
	}
	trace.Home.Err = w.Namespaces.Err
	if i := slices.IndexFunc(w.Namespaces.Value, func(n *Object) bool { return n.Name == trace.HomeName() }); i >= 0 {
		trace.Home.Value = w.Namespaces.Value[i]
	}
	if trace.hasOutlivedNamespace() && w.Now.Before(object.CreationTimestamp.Add(time.Second)) {
		return Finding{}, false // Its namespace may be newer than our list.
	}
	if _, mirror := object.mirror(); mirror && object.DeletionTimestamp == nil {
		return Finding{}, false // Its owner speaks for it.
	}
	all := trace.checkObject()
	// Of equally severe findings, that of its health has the cause.
	if i := slices.IndexFunc(all, func(f Finding) bool { return f.Check == "health" }); i > 0 {
		all = append([]Finding{all[i]}, all...)
	}
	f := slices.MinFunc(all, func(a, b Finding) int { return cmp.Compare(severity(a.Status), severity(b.Status)) })
	f.Check, f.Subject = "object", strings.TrimPrefix(object.Namespace+"/"+object.ref(), "/")
	return f.inspect(w.plugin(object.args("trace")...)), severity(f.Status) < severity(OK)
}

// severity orders the outcomes that say something is amiss before the others.
func severity(status Status) int {
	return slices.Index([]Status{Failed, Waiting, Warning, OK, Unchecked, Skipped}, status)
}
