// Command image packs builds of the syncer into an image, with no base image and no
// Docker daemon. `make image` runs it. It is a module of its own so that
// installing the syncer needs none of its dependencies.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// localRepository names the image in an archive. No registry answers for it, so a node never pulls a stranger's.
const localRepository = "localhost/kcp-syncer"

type options struct {
	build         build
	push, archive string
	programs      []string
}

func main() {
	var o options
	flag.StringVar(&o.build.version, "version", "", "The version that the programs report")
	flag.StringVar(&o.build.revision, "revision", "", "Their commit")
	created := flag.Int64("created", 0, "The commit's time, in seconds since 1970")
	flag.StringVar(&o.push, "push", "", "Where to push the image, instead of writing an archive")
	flag.StringVar(&o.archive, "archive", "image.tar", "The archive to write")
	flag.Func("with", "A further program to put beside the first, as NAME=FILE, for an image of the tests", func(value string) error {
		name, path, _ := strings.Cut(value, "=")
		content, err := os.ReadFile(path)
		o.build.others = append(o.build.others, file{"/ko-app/" + name, 0o755, content})
		return err
	})
	flag.Parse()
	o.build.created, o.programs = time.Unix(*created, 0).UTC(), flag.Args()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if len(o.programs) == 0 {
		return errors.New("ARCHS must name an architecture, such as amd64")
	}
	tag, err := parseTag(cmp.Or(o.push, localRepository), o.build.version)
	if err != nil {
		return err
	}
	index, err := o.build.index(o.programs)
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if o.push == "" {
		if err := writeArchive(o.archive, tag, index); err != nil {
			return fmt.Errorf("writing %s: %w", o.archive, err)
		}
		fmt.Printf("Wrote %s to %s, with digest %s\n", tag.Name(), o.archive, digest)
		return nil
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s with the credentials that `docker login %s` keeps: %w", tag.Name(), tag.RegistryStr(), err)
	}
	fmt.Printf("Pushed %s@%s\n", tag.Name(), digest)
	return nil
}

// parseTag makes the version the tag of a name that has none.
func parseTag(image, version string) (name.Tag, error) {
	if !strings.Contains(path.Base(image), ":") {
		image += ":" + strings.ReplaceAll(cmp.Or(version, "devel"), "+", "_")
	}
	tag, err := name.NewTag(image)
	if err != nil {
		return tag, fmt.Errorf("IMAGE must be like registry.example.com/team/syncer:v1, where the tag is optional: %w", err)
	}
	return tag, nil
}
