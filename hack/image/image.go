package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/buildinfo"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	// programPath is where the stock manifest and the resolvers' Deployments look for the syncer.
	programPath = "/ko-app/syncer"
	rootsPath   = "/etc/ssl/certs/ca-certificates.crt"
	// user is a number, or a kubelet could not tell that it is not root.
	user = "65532:65532"
)

// build describes the source. Nothing else that varies goes into an image, so it is reproducible.
type build struct {
	version, revision string
	created           time.Time
	others            []file
}

func (b build) labels() map[string]string {
	const prefix = "org.opencontainers.image."
	labels := map[string]string{
		prefix + "title":       "kcp-syncer",
		prefix + "description": "A workload syncer for kcp",
		prefix + "source":      "https://github.com/syncer/syncer",
		prefix + "licenses":    "Apache-2.0",
		prefix + "version":     cmp.Or(b.version, "(devel)"),
	}
	if b.revision != "" {
		labels[prefix+"revision"], labels[prefix+"created"] = b.revision, b.created.Format(time.RFC3339)
	}
	return labels
}

// index returns an image for each program's platform.
func (b build) index(programs []string) (v1.ImageIndex, error) {
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, file := range programs {
		program, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		platform, err := platformOf(program)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		image, err := b.image(program, platform)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	return index, nil
}

func platformOf(program []byte) (v1.Platform, error) {
	info, err := buildinfo.Read(bytes.NewReader(program))
	if err != nil {
		return v1.Platform{}, err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	if settings["GOOS"] != "linux" || settings["CGO_ENABLED"] != "0" || settings["-buildmode"] != "exe" {
		return v1.Platform{}, errors.New("the image has no C library, so build it with GOOS=linux CGO_ENABLED=0 and -buildmode=exe")
	}
	return v1.Platform{OS: "linux", Architecture: settings["GOARCH"]}, nil
}

func (b build) image(program []byte, platform v1.Platform) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, Created: v1.Time{Time: b.created}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: user, Entrypoint: []string{programPath}, Env: []string{"PATH=/ko-app"}, WorkingDir: "/", Labels: b.labels()},
	})
	if err != nil {
		return nil, err
	}
	image = mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON)
	for _, files := range [][]file{systemFiles(), append([]file{directory("/ko-app"), {programPath, 0o755, program}}, b.others...)} {
		layer, err := newLayer(files)
		if err != nil {
			return nil, err
		}
		if image, err = mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: b.created}, CreatedBy: "make image"}}); err != nil {
			return nil, err
		}
	}
	return image, nil
}

func systemFiles() []file {
	return []file{
		directory("/etc"), directory("/etc/ssl"), directory("/etc/ssl/certs"),
		{rootsPath, 0o644, roots()},
		{"/etc/passwd", 0o644, []byte("nonroot:x:" + user + "::/:/sbin/nologin\n")},
		{"/etc/group", 0o644, []byte("nonroot:x:65532:\n")},
	}
}

// roots returns Mozilla's roots, as pinned in go.mod, less those that are trusted only up to a date, which PEM cannot say.
func roots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

// file is an entry of a tar archive. The name of a directory ends in a slash.
type file struct {
	name    string
	mode    int64
	content []byte
}

func directory(name string) file { return file{name: name + "/", mode: 0o755} }

func newLayer(files []file) (v1.Layer, error) {
	data, err := pack(files)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

func pack(files []file) ([]byte, error) {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, f := range files {
		if err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(f.name, "/"), Mode: f.mode, Size: int64(len(f.content))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return data.Bytes(), err
}
