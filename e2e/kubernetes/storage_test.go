package kubernetes

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

func customResources(t *testing.T, plane *ControlPlane) {
	const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	const widgets = "/apis/example.com/v1/widgets"
	api := plane.API
	create(t, api, definitions, `{"metadata": {"name": "widgets.example.com"}, "spec": {
		"group": "example.com", "scope": "Cluster", "names": {"plural": "widgets", "kind": "Widget"},
		"versions": [{"name": "v1", "served": true, "storage": true, "schema": {
			"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`)
	events := api.Watch(t, widgets, waitForItems(t, api, widgets, 0).Revision())

	first := create(t, api, widgets, `{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}`)
	resize := func(size int) error {
		_, err := api.Patch(widgets+"/w",
			fmt.Sprintf(`{"metadata": {"resourceVersion": "%d"}, "size": %d}`, first.Revision(), size))
		return err
	}
	require.NoError(t, resize(1))
	require.True(t, HasStatus(resize(2), http.StatusConflict), "a stale update must be refused")
	require.NoError(t, api.Delete(definitions+"/widgets.example.com"))
	for _, kind := range []string{"ADDED", "MODIFIED", "DELETED"} {
		event := framework.Receive(t, events)
		require.Equal(t, kind+" w", event.Type+" "+event.Object.Metadata.Name)
	}
}

// Later pages show the collection as it was at the first, whatever has changed since.
func pagedLists(t *testing.T, plane *ControlPlane) {
	api, count := plane.API, sized(60, 5000)
	create(t, api, "/api/v1/namespaces", Named("paged"))
	for _, resource := range []string{"configmaps", "secrets"} {
		collection := "/api/v1/namespaces/paged/" + resource
		var names []string
		for index := range count {
			names = append(names, create(t, api, collection, Named(fmt.Sprintf("item-%05d", index))).Metadata.Name)
		}
		pages := fmt.Sprintf("%s?%s&limit=%d", collection, notPublishedCA, count/7)
		page := get(t, api, pages)
		require.Len(t, page.Items, count/7)
		require.NoError(t, api.Delete(collection+"/"+names[count-1]))
		create(t, api, collection, Named("later"))

		listed, revision := page.Names(), page.Revision()
		for page.Metadata.Continue != "" {
			page = get(t, api, pages+"&continue="+page.Metadata.Continue)
			require.Equal(t, revision, page.Revision())
			listed = append(listed, page.Names()...)
		}
		require.Equal(t, names, listed)
	}
}

// After a write to another resource, only a progress request can tell a cache that it is current.
func consistentLists(t *testing.T, plane *ControlPlane) {
	const namespace = "/api/v1/namespaces/default"
	servedFromCache := func() float64 {
		return plane.API.Metric(t, "apiserver_watch_cache_consistent_read_total",
			`resource="podtemplates"`, `success="true"`, `fallback="false"`)
	}
	before := servedFromCache()
	for round := range sized(5, 200) {
		written := create(t, plane.API, namespace+"/secrets", Named(fmt.Sprint("unrelated-", round)))
		require.GreaterOrEqual(t, get(t, plane.API, namespace+"/podtemplates").Revision(), written.Revision())
	}
	require.Greater(t, servedFromCache(), before)
}

func eventsExpire(t *testing.T, plane *ControlPlane) {
	const collection = "/api/v1/namespaces/default/events"
	created := create(t, plane.API, collection,
		`{"metadata": {"name": "brief"}, "involvedObject": {"namespace": "default"}}`)
	for events := plane.API.Watch(t, collection, created.Revision()); ; {
		if event := framework.Receive(t, events); event.Object.Metadata.Name == "brief" {
			require.Equal(t, "DELETED", event.Type)
			return
		}
	}
}

// kube-apiserver compacts by itself, and turns etcd's error into "410 Gone".
func compaction(t *testing.T, plane *ControlPlane) {
	const collection = "/api/v1/namespaces/paged/secrets"
	old := get(t, plane.API, collection+"/later").Revision()
	framework.Eventually(t, "the old revision to be gone", func() error {
		_, err := plane.API.Get(fmt.Sprintf("%s?resourceVersion=%d&resourceVersionMatch=Exact", collection, old))
		if HasStatus(err, http.StatusGone) {
			return nil
		}
		return errors.Join(errors.New("not gone"), err)
	})
	require.Equal(t, "ERROR", framework.Receive(t, plane.API.Watch(t, collection, old-1)).Type)
	_, err := plane.Etcd.Client().Get(framework.Context(t), "any", clientv3.WithRev(old))
	require.ErrorIs(t, err, rpctypes.ErrCompacted)
}
