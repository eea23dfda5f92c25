package main

import (
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// writeArchive writes an OCI layout, which kind's containerd imports, with the further manifest that `docker load` reads.
func writeArchive(archive string, tag name.Tag, index v1.ImageIndex) error {
	dir, err := os.MkdirTemp("", "image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := writeLayout(dir, tag, index); err != nil {
		return err
	}
	files, err := readTree(os.DirFS(dir))
	if err != nil {
		return err
	}
	manifest, err := dockerManifest(tag, index)
	if err != nil {
		return err
	}
	data, err := pack(append(files, file{"manifest.json", 0o644, manifest}))
	if err != nil {
		return err
	}
	return os.WriteFile(archive, data, 0o644)
}

func writeLayout(dir string, tag name.Tag, index v1.ImageIndex) error {
	root, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return root.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"io.containerd.image.name": tag.Name(), "org.opencontainers.image.ref.name": tag.TagStr(),
	}))
}

func readTree(tree fs.FS) (files []file, err error) {
	err = fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
		case entry.IsDir():
			files = append(files, directory(name))
		default:
			var content []byte
			content, err = fs.ReadFile(tree, name)
			files = append(files, file{name, 0o644, content})
		}
		return err
	})
	return files, err
}

// dockerManifest has room for one platform: this machine's, if that was built.
func dockerManifest(tag name.Tag, index v1.ImageIndex) ([]byte, error) {
	images, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	native := slices.IndexFunc(images.Manifests, func(d v1.Descriptor) bool { return d.Platform.Architecture == runtime.GOARCH })
	image, err := index.Image(images.Manifests[max(native, 0)].Digest)
	if err != nil {
		return nil, err
	}
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	blob := func(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }
	entry := tarball.Descriptor{Config: blob(manifest.Config), RepoTags: []string{tag.Name()}}
	for _, layer := range manifest.Layers {
		entry.Layers = append(entry.Layers, blob(layer))
	}
	return json.Marshal(tarball.Manifest{entry})
}
