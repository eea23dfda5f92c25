package spec_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/testrig"
	"github.com/syncer/syncer/internal/testrig/parts"
)

func TestNoisyWorkspaceNeitherFillsTheLogNorSilencesAnother(t *testing.T) {
	testrig.OnV011(t, func(r *testrig.Rig) {
		const refused = "spec: {externalIPs: [192.0.2.1]}"
		var noisyLines, quietLines atomic.Int32
		logger := funcr.New(func(_, line string) {
			if strings.Contains(line, "quiet|shop/web") {
				quietLines.Add(1)
			} else if strings.Contains(line, "Cannot sync an object") {
				noisyLines.Add(1)
			}
		}, funcr.Options{})
		quiet, problems := kube.Key{Resource: kube.Services, Cluster: "quiet", Namespace: "shop", Name: "web"}, &health.Objects{}
		r.KCP.Put(quiet.NamespaceKey(), "{}")
		r.Start(func(r *testrig.Rig) func(context.Context) {
			run := parts.Spec(problems)(r)
			return func(ctx context.Context) { run(klog.NewContext(ctx, logger)) }
		})
		for i := range 200 {
			if r.KCP.Put(testrig.InShop(kube.Services, fmt.Sprint("web-", i)), refused); i == 150 {
				r.KCP.Put(quiet, refused)
			}
			r.Pass(time.Millisecond)
		}
		r.Pass(time.Minute)
		r.Require(len(problems.Problems()) == 201, "%d objects are told of their refusal", len(problems.Problems()))
		r.Require(noisyLines.Load() == 50 && quietLines.Load() == 1, "the noisy one has %d lines, and the quiet one %d", noisyLines.Load(), quietLines.Load())
	})
}
