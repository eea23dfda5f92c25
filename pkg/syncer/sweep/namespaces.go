package sweep

import (
	"cmp"
	"context"
	"time"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// sweepNamespace deletes a namespace only after every copy in it has gone by
// its own rules, so whatever holds back a copy holds back its namespace too.
func (c *Controller) sweepNamespace(ctx context.Context, key kube.Key) error {
	source, present := c.config.Sources.Get(key)
	if present && c.judge.KCP.Facts(source).Wanted() {
		return c.forget(key)
	}
	v := c.judge.Look(key)
	if v.Copy == nil || v.Facts.Copy == lifecycle.Terminating || v.Facts.Copy == lifecycle.Foreign {
		return c.forget(key)
	}
	delay := c.delayLeft(v)
	if delay > 0 {
		v = v.With(func(f *lifecycle.Facts) { f.Copy = lifecycle.JustEmptied })
	}
	switch v.Reason {
	case lifecycle.NotEmpty, lifecycle.CleanDelay, lifecycle.NotLoaded:
		return cmp.Or(c.checkAbsence(ctx, v), error(retry.Later(time.Second)))
	default:
	}
	if v.Facts.Copy == lifecycle.HoldsClaims && v.Action == lifecycle.Suspect {
		return c.pursue(ctx, v, suspectID{uid: v.Copy.UID}, c.config.Grace)
	}
	c.guard.clear(key)
	v, err := c.judge.Settle(ctx, v)
	if err != nil {
		return err
	}
	return c.delete(ctx, v)
}

// delayLeft returns how much longer a namespace must be seen empty and unwanted.
func (c *Controller) delayLeft(v fate.Verdict) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v.Action != lifecycle.Suspect {
		delete(c.emptied, v.Key)
		return 0
	}
	if _, ok := c.emptied[v.Key]; !ok {
		c.emptied[v.Key] = time.Now()
	}
	return c.config.NamespaceDelay - time.Since(c.emptied[v.Key])
}

// checkAbsence reads a missing namespace once, though its copies remain. If the
// cache is wrong about it they would wait for ever, and this has it listed again.
func (c *Controller) checkAbsence(ctx context.Context, v fate.Verdict) error {
	c.mu.Lock()
	checked := c.absent[v.Key]
	c.mu.Unlock()
	if v.Facts.Source != lifecycle.Missing || checked {
		return nil
	}
	v, err := c.judge.Search(ctx, v)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.absent[v.Key] = err == nil && (v.Facts.Source != lifecycle.Missing || v.Facts.Detach.Begun())
	return err
}
