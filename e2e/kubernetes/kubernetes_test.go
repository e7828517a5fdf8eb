package kubernetes

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// KUBERNETES_FULL=1 selects the full form.
var full = os.Getenv("KUBERNETES_FULL") != ""

func sized(short, long int) int {
	if full {
		return long
	}
	return short
}

var apiServerFlags = []string{
	"--event-ttl=8s",
	"--etcd-compaction-interval=10s",
	// Lists and watches of Secrets go straight to etcd; those of ConfigMaps use the watch cache.
	"--watch-cache-sizes=secrets#0",
}

// The steps share one control plane, since starting it is most of the cost.
func TestControlPlane(t *testing.T) {
	plane := NewControlPlane(t)
	archive := newArchive(t, plane)
	plane.Etcd.Start()
	plane.StartAPIServer(apiServerFlags...)
	step := func(name string, run func(*testing.T, *ControlPlane)) {
		if !t.Run(name, func(t *testing.T) { run(t, plane) }) {
			t.FailNow()
		}
	}

	step("probes", probes)
	step("custom resources", customResources)
	// A garbage collector that discovers those resources just before they go waits 30 s for them.
	managers := []*framework.Process{plane.StartControllerManager()}
	step("paged lists", pagedLists)
	step("consistent lists", consistentLists)
	step("delete a namespace", archive.deleteNamespace)
	step("events expire", eventsExpire)
	step("controllers", func(t *testing.T, _ *ControlPlane) { runDeployment(t, plane.API, "first") })

	managers = append(managers, plane.StartControllerManager())
	workload := StartWorkload(t, plane.API, "workload")
	for range sized(1, 10) {
		workload.WaitForProgress()
		leader := plane.Etcd.Leader()
		leader.Kill()
		workload.WaitForProgress()
		leader.Start()
	}
	step("leader election", func(t *testing.T, _ *ControlPlane) { leaderElection(t, plane.API, managers[0]) })
	workload.Finish()
	step("undo the deletion", archive.undo)
	managers[1].Kill()
	step("compaction", compaction)
	plane.Etcd.RequireSameHistory()

	archive.restore(t, plane)
	backupAndRestore(t, plane)
	if full {
		plane.APIServer.Kill()
		plane.Etcd.Kill()
		plane.Etcd.Start()
		plane.StartAPIServer(apiServerFlags...)
		plane.StartControllerManager()
		runDeployment(t, plane.API, "restarted")
	}
}

func probes(t *testing.T, plane *ControlPlane) {
	for _, node := range plane.Etcd.Nodes {
		for _, path := range []string{"/livez", "/readyz"} {
			response, err := http.Get(ProbeURL(node) + path)
			require.NoError(t, err)
			response.Body.Close()
			require.Equal(t, http.StatusOK, response.StatusCode, path)
		}
	}
	require.Positive(t, plane.API.Metric(t, "apiserver_storage_size_bytes"))
}

// runDeployment has the controllers make a Deployment's pods, and then collect them.
func runDeployment(t *testing.T, api *Client, namespace string) {
	replicas := sized(3, 100)
	create(t, api, "/api/v1/namespaces", Named(namespace))
	deployment := createDeployment(t, api, namespace, replicas)
	waitForItems(t, api, "/api/v1/namespaces/"+namespace+"/pods", replicas)
	require.NoError(t, api.Delete(deployment))
	waitForItems(t, api, "/api/v1/namespaces/"+namespace+"/pods", 0)
}

// createDeployment returns its path.
func createDeployment(t *testing.T, api *Client, namespace string, replicas int) string {
	deployments := "/apis/apps/v1/namespaces/" + namespace + "/deployments"
	create(t, api, deployments, fmt.Sprintf(`{"metadata": {"name": "web"}, "spec": {
		"replicas": %d, "selector": {"matchLabels": {"app": "web"}},
		"template": {"metadata": {"labels": {"app": "web"}},
			"spec": {"containers": [{"name": "web", "image": "never-pulled"}]}}}}`, replicas))
	return deployments + "/web"
}

func leaderElection(t *testing.T, api *Client, leader *framework.Process) {
	const lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager"
	require.True(t, leader.Running(), "the controllers lost their lease while etcd changed leaders")
	holder := get(t, api, lease).Spec.HolderIdentity
	require.NotEmpty(t, holder)
	leader.Kill()
	framework.Eventually(t, "the other controller manager to lead", func() error {
		if get(t, api, lease).Spec.HolderIdentity == holder {
			return fmt.Errorf("%s holds the lease", holder)
		}
		return nil
	})
	runDeployment(t, api, "second")
}

// kube-apiserver keeps running, and must notice by itself that its caches are from a lost future.
func backupAndRestore(t *testing.T, plane *ControlPlane) {
	const collection = "/api/v1/namespaces/backup/configmaps"
	create(t, plane.API, "/api/v1/namespaces", Named("backup"))
	create(t, plane.API, collection, Named("kept"))
	backup := filepath.Join(t.TempDir(), "backup.db")
	plane.Etcd.Follower().Endpoints().Etcdctl("snapshot", "save", backup).OK()
	lost := create(t, plane.API, collection, Named("lost"))

	plane.Etcd.Kill()
	for _, node := range plane.Etcd.Nodes {
		node.DataDir = filepath.Join(t.TempDir(), "restored")
		framework.Run(t, framework.Command(node.Program, "snapshot", "restore", backup,
			"--name="+node.Name, "--data-dir="+node.DataDir,
			"--initial-cluster="+plane.Etcd.InitialCluster(), "--initial-advertise-peer-urls="+node.PeerURL,
			"--bump-revision=1000000", "--mark-compacted")).OK()
	}
	plane.Etcd.Start()
	plane.WaitUntilReady()

	cached := waitForItems(t, plane.API, collection+"?resourceVersion=0", 1)
	require.Equal(t, []string{"kept"}, cached.Names())
	framework.Eventually(t, "a write", func() error {
		_, err := plane.API.Patch(collection+"/kept", `{"data": {"restored": "yes"}}`)
		return err
	})
	require.Greater(t, get(t, plane.API, collection+"/kept").Revision(), lost.Revision())
	plane.Etcd.RequireSameHistory()
}

func get(t *testing.T, api *Client, path string) Object {
	t.Helper()
	object, err := api.Get(path)
	require.NoError(t, err)
	return object
}

func create(t *testing.T, api *Client, path, body string) Object {
	t.Helper()
	object, err := api.Create(path, body)
	require.NoError(t, err)
	return object
}

func waitForItems(t *testing.T, api *Client, path string, count int) (list Object) {
	t.Helper()
	framework.Eventually(t, fmt.Sprintf("%d items in %s", count, path), func() (err error) {
		if list, err = api.Get(path); err == nil && len(list.Items) != count {
			err = fmt.Errorf("it has %v", list.Names())
		}
		return err
	})
	return list
}
