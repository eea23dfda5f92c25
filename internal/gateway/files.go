package gateway

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// reloadInterval bounds how often files are read.
const reloadInterval = time.Second

// loaded is a value made from files that may rotate. While they cannot be read, such as halfway through a rotation, the old value holds.
type loaded[T any] struct {
	files []string
	parse func(contents ...[]byte) (T, error)

	mu       sync.Mutex
	value    T
	contents [][]byte
	checked  time.Time
	broken   bool
}

// load gives parse nothing for a file whose name is empty.
func load[T any](flag string, parse func(...[]byte) (T, error), files ...string) (*loaded[T], error) {
	l := &loaded[T]{files: files, parse: parse}
	if err := l.read(); err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return l, nil
}

func (l *loaded[T]) get() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.checked) >= reloadInterval {
		err := l.read()
		if err != nil && !l.broken {
			klog.ErrorS(err, "Keeping the old contents, because the new ones cannot be loaded", "files", l.files)
		}
		l.broken = err != nil
	}
	return l.value
}

func (l *loaded[T]) read() (err error) {
	l.checked = time.Now()
	contents := make([][]byte, len(l.files))
	for i, file := range l.files {
		if file == "" {
			continue
		}
		if contents[i], err = os.ReadFile(file); err != nil {
			return err
		}
		contents[i] = bytes.TrimPrefix(contents[i], []byte("\uFEFF"))
	}
	if slices.EqualFunc(contents, l.contents, bytes.Equal) {
		return nil
	}
	value, err := l.parse(contents...)
	if err == nil {
		l.value, l.contents = value, contents
	}
	return err
}

// authorities returns nil, which stands for the system's roots, if there is no file.
func authorities(contents ...[]byte) (*x509.CertPool, error) {
	if contents[0] == nil {
		return nil, nil
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(contents[0]) {
		return nil, errors.New("it holds no certificate in PEM")
	}
	return pool, nil
}
