package framework

import (
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

// kcp spends much of a test on encoding, decoding and validating schemas. So a test that does not
// ask for FullSchemas has its syncers read smaller OpenAPI documents than the cluster's.
var (
	blankDescriptions = editOpenAPI(servers.WithoutDescriptions)
	// trimSchemas is not for kcp v0.11, which refuses an import that lacks a field of its own schema.
	trimSchemas = editOpenAPI(func(document []byte) []byte { return withoutRareFields(servers.WithoutDescriptions(document)) })
)

// editOpenAPI edits each document once, since every syncer asks for the same few.
func editOpenAPI(edit func([]byte) []byte) proxy.Rule {
	var edited sync.Map
	return proxy.Rule{
		Match: proxy.Match{OpenAPI: true, Where: func(r proxy.Request) bool { return strings.Contains(r.Path, "/openapi/v3/") }},
		Action: proxy.Rewrite(func(_ proxy.Request, document []byte) []byte {
			once, _ := edited.LoadOrStore(sha256.Sum256(document), sync.OnceValue(func() []byte { return edit(document) }))
			return once.(func() []byte)()
		}),
	}
}

// rareFields are most of a pod's schema. A test that sets one needs FullSchemas.
var rareFields = map[string][]string{
	"io.k8s.api.core.v1.PodSpec":   {"affinity", "ephemeralContainers", "topologySpreadConstraints", "resourceClaims", "resources"},
	"io.k8s.api.core.v1.PodStatus": {"ephemeralContainerStatuses"},
	"io.k8s.api.core.v1.Container": {"lifecycle", "startupProbe", "restartPolicyRules", "resizePolicy", "volumeDevices"},
	"io.k8s.api.core.v1.Volume": {
		"awsElasticBlockStore", "azureDisk", "azureFile", "cephfs", "cinder", "ephemeral", "fc", "flexVolume", "flocker", "gcePersistentDisk", "gitRepo",
		"glusterfs", "image", "iscsi", "nfs", "photonPersistentDisk", "portworxVolume", "quobyte", "rbd", "scaleIO", "storageos", "vsphereVolume",
	},
}

// withoutRareFields leaves what is no OpenAPI document, such as an error, as it is.
func withoutRareFields(document []byte) []byte {
	var parsed struct {
		Components struct {
			Schemas map[string]struct{ Properties json.RawMessage }
		}
	}
	if json.Unmarshal(document, &parsed) != nil {
		return document
	}
	text := string(document)
	for name, rare := range rareFields {
		var properties map[string]json.RawMessage
		whole := parsed.Components.Schemas[name].Properties
		if json.Unmarshal(whole, &properties) != nil {
			continue
		}
		maps.DeleteFunc(properties, func(field string, _ json.RawMessage) bool { return slices.Contains(rare, field) })
		trimmed, _ := json.Marshal(properties) // It was JSON a moment ago.
		text = strings.Replace(text, string(whole), string(trimmed), 1)
	}
	return []byte(text)
}
