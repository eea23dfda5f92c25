//go:build e2e

// Package e2e tests the syncer and the plugin against real servers. Package
// framework shows how to write a test.
package e2e

import (
	"os"
	"testing"

	"github.com/syncer/syncer/test/framework"
)

func TestMain(m *testing.M) { os.Exit(framework.Main(m)) }
