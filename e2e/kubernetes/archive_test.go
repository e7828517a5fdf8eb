package kubernetes

import (
	"errors"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

const shop = "/api/v1/namespaces/shop"

// archive is the members' continuous backup, from which docs/backup.md brings back a namespace.
type archive struct {
	url    string
	manual *framework.Manual
	// before is the namespace and its objects, by path, as they were before the deletion.
	before map[string]string
	// deleted is a revision at which the deletion had begun.
	deleted int64
}

// newArchive must come before the members start.
func newArchive(t *testing.T, plane *ControlPlane) *archive {
	a := &archive{url: "file://" + t.TempDir(), manual: framework.OpenManual(t, "backup.md"), before: map[string]string{}}
	a.manual.Run("age-keygen -o")
	recipient := framework.Run(t, framework.Command("age-keygen", "-y", a.identity())).OK()
	for _, node := range plane.Etcd.Nodes {
		node.Flags = append(node.Flags, "--backup-url="+a.url, "--backup-recipient="+recipient)
	}
	etcd := plane.Etcd.Endpoints()
	a.manual.Env = append(a.manual.Env, "ETCD_BACKUP_URL="+a.url, "ETCDCTL_ENDPOINTS="+strings.Join(etcd.URLs, ","),
		"ETCDCTL_CACERT="+etcd.TLS.CA, "ETCDCTL_CERT="+etcd.TLS.Cert, "ETCDCTL_KEY="+etcd.TLS.Key)
	return a
}

func (a *archive) identity() string { return filepath.Join(a.manual.Dir, "backup.key") }

// deleteNamespace does not wait for the controllers to finish, so that other steps can run meanwhile.
func (a *archive) deleteNamespace(t *testing.T, plane *ControlPlane) {
	api := plane.API
	create(t, api, "/api/v1/namespaces", Named("shop"))
	create(t, api, shop+"/configmaps", `{"metadata": {"name": "prices"}, "data": {"tea": "3"}}`)
	create(t, api, shop+"/configmaps", `{"metadata": {"name": "hours"}, "data": {"open": "9"}}`)
	create(t, api, shop+"/secrets", `{"metadata": {"name": "till"}, "stringData": {"pin": "1234"}}`)
	createDeployment(t, api, "shop", 1)
	revision := waitForItems(t, api, shop+"/pods", 1).Revision()
	for _, path := range []string{"", "/configmaps/prices", "/configmaps/hours", "/secrets/till", "/serviceaccounts/default"} {
		a.before[shop+path] = withoutVersion(t, api, shop+path)
	}
	for _, node := range plane.Etcd.Nodes {
		node.WaitUntilArchived(revision)
	}
	a.manual.Substitute("10m ago", time.Now().Format(time.RFC3339Nano))
	require.NoError(t, api.Delete(shop))
	a.deleted = get(t, api, "/api/v1/namespaces").Revision()
}

func (a *archive) undo(t *testing.T, plane *ControlPlane) {
	framework.Eventually(t, "the namespace to go", func() error {
		if _, err := plane.API.Get(shop); !HasStatus(err, http.StatusNotFound) {
			return errors.Join(errors.New("it is there"), err)
		}
		return nil
	})
	waitForItems(t, plane.API, shop+"/configmaps", 0)
	waitForItems(t, plane.API, shop+"/pods", 0)
	client := plane.Etcd.Client()
	framework.Eventually(t, "kube-apiserver to compact", func() error {
		if _, err := client.Get(framework.Context(t), "any", clientv3.WithRev(a.deleted)); !errors.Is(err, rpctypes.ErrCompacted) {
			return errors.Join(errors.New("not compacted"), err)
		}
		return nil
	})

	output := framework.Run(t, a.manual.Command("/registry/namespaces/")).OK()
	require.Contains(t, output, "of the archive")
	a.requireNamespace(t, plane.API)
	waitForItems(t, plane.API, shop+"/pods", 1)
}

// kube-apiserver keeps running.
func (a *archive) restore(t *testing.T, plane *ControlPlane) {
	last := create(t, plane.API, "/api/v1/namespaces", Named("last")).Revision()
	plane.Etcd.Nodes[0].WaitUntilArchived(last)
	plane.Etcd.LoseDisks()
	plane.Etcd.Restore(a.url, "--backup-identity="+a.identity())
	plane.WaitUntilReady()

	framework.Eventually(t, "a write", func() error {
		_, err := plane.API.Patch("/api/v1/namespaces/last", `{"metadata": {"labels": {"restored": "yes"}}}`)
		return err
	})
	a.requireNamespace(t, plane.API)
	require.Greater(t, create(t, plane.API, shop+"/configmaps", Named("new")).Revision(), last)
	waitForItems(t, plane.API, shop+"/configmaps?resourceVersion=0&"+notPublishedCA, 3)
	plane.Etcd.RequireSameHistory()
}

func (a *archive) requireNamespace(t *testing.T, api *Client) {
	t.Helper()
	for path, want := range a.before {
		require.Equal(t, want, withoutVersion(t, api, path))
	}
	cached := waitForItems(t, api, shop+"/configmaps?resourceVersion=0&"+notPublishedCA, 2)
	require.ElementsMatch(t, []string{"hours", "prices"}, cached.Names())
}

// withoutVersion is an object's whole JSON, but for its resource version.
func withoutVersion(t *testing.T, api *Client, path string) string {
	t.Helper()
	text, err := api.Text(path)
	require.NoError(t, err)
	return resourceVersion.ReplaceAllString(text, "")
}

var resourceVersion = regexp.MustCompile(`"resourceVersion": ?"\d+"`)
