package kubernetes

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// Workload creates one ConfigMap after another, and watches them, while something is done to etcd.
type Workload struct {
	t          testing.TB
	api        *Client
	collection string
	created    atomic.Int64
	stopping   atomic.Bool
	done       chan []string
	watched    chan []string
}

const lastObject = "last"

// StartWorkload works in a new namespace of this name.
func StartWorkload(t testing.TB, api *Client, namespace string) *Workload {
	t.Helper()
	created, err := api.Create("/api/v1/namespaces", Named(namespace))
	require.NoError(t, err)
	w := &Workload{
		t:          t,
		api:        api,
		collection: "/api/v1/namespaces/" + namespace + "/configmaps",
		done:       make(chan []string, 1),
		watched:    make(chan []string, 1),
	}
	t.Cleanup(func() { w.stopping.Store(true) })
	go w.watch(api.Watch(t, w.collection, created.Revision()))
	go w.write()
	return w
}

func (w *Workload) write() {
	var names []string
	for !w.stopping.Load() {
		name := fmt.Sprintf("item-%06d", len(names))
		if w.create(name) == nil {
			names = append(names, name)
			w.created.Add(1)
		}
		time.Sleep(20 * time.Millisecond)
	}
	// The last attempt may yet take effect, so it is seen through.
	w.done <- append(names, fmt.Sprintf("item-%06d", len(names)), lastObject)
}

// create takes a conflict for success: an earlier attempt went through, but its reply was lost.
func (w *Workload) create(name string) error {
	_, err := w.api.Create(w.collection, Named(name))
	if HasStatus(err, http.StatusConflict) {
		return nil
	}
	return err
}

func (w *Workload) watch(events <-chan Event) {
	var seen []string
	for event := range events {
		name := event.Object.Metadata.Name
		if name != publishedCA {
			seen = append(seen, event.Type+" "+name)
		}
		if name == lastObject {
			break
		}
	}
	w.watched <- seen
}

// WaitForProgress waits until some more objects have been created.
func (w *Workload) WaitForProgress() {
	w.t.Helper()
	goal := w.created.Load() + 10
	framework.Eventually(w.t, "more objects", func() error {
		if created := w.created.Load(); created < goal {
			return fmt.Errorf("%d of %d exist", created, goal)
		}
		return nil
	})
}

// Finish requires that every object exists, and that one unbroken watch saw each once, in order.
func (w *Workload) Finish() {
	w.t.Helper()
	w.stopping.Store(true)
	names := framework.Receive(w.t, w.done)
	for _, name := range names[len(names)-2:] {
		framework.Eventually(w.t, name, func() error { return w.create(name) })
	}
	var events []string
	for _, name := range names {
		events = append(events, "ADDED "+name)
	}
	require.Equal(w.t, events, framework.Receive(w.t, w.watched))
	list, err := w.api.Get(w.collection + "?" + notPublishedCA)
	require.NoError(w.t, err)
	require.Equal(w.t, names, list.Names())
}

// A controller puts this ConfigMap into every namespace.
const (
	publishedCA    = "kube-root-ca.crt"
	notPublishedCA = "fieldSelector=metadata.name!=" + publishedCA
)
