package auth

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

// post calls the gateway, which unlike the Go client never logs in again by itself.
func post(t *testing.T, node *framework.Node, route, token string, body map[string]any) string {
	encoded, _ := json.Marshal(body)
	request, _ := http.NewRequest("POST", node.ClientURL+"/v3/"+route, bytes.NewReader(encoded))
	if token != "" {
		request.Header.Set("Authorization", token)
	}
	response, err := node.Endpoints().HTTP().Do(request)
	if !assert.NoError(t, err) {
		return ""
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body)
	return string(reply)
}

func logIn(t *testing.T, node *framework.Node, user, password string) string {
	t.Helper()
	login, err := node.Client().Authenticate(framework.Context(t), user, password)
	require.NoError(t, err, "%s on %s", user, node.Name)
	return login.Token
}

func rsaKeyFile(t *testing.T) string {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "jwt.key")
	block := &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}
	require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	return path
}

func TestMixedClusterSharesPasswordsAndTokens(t *testing.T) {
	t.Parallel()
	pair := framework.NewAuthority(t).Issue("jwt")
	for name, option := range map[string]string{
		"simple": "simple",
		"ES256":  "jwt,sign-method=ES256,pub-key=" + pair.Cert + ",priv-key=" + pair.Key,
		"PS384":  "jwt,sign-method=PS384,priv-key=" + rsaKeyFile(t),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := framework.StartCluster(t, framework.Config{
				Calm:     true,
				Programs: []string{framework.Quorate(t), framework.Etcd(t)},
				Flags:    append([]string{"--auth-token=" + option}, quickPasswords...),
			})
			// etcd takes no auth request until the cluster has a version.
			waitForVersion(t, cluster.Nodes[1])
			enableAuth(cluster, cluster.Nodes[0].Endpoints())
			checkPasswordsAndTokens(t, cluster)
			if name == "simple" {
				checkPermissionsApplyAlike(t, cluster)
			}
		})
	}
}

func waitForVersion(t *testing.T, node *framework.Node) {
	framework.Eventually(t, "a cluster version", func() error {
		_, err := node.Client().RoleList(framework.Context(t))
		return err
	})
}

func checkPasswordsAndTokens(t *testing.T, cluster *framework.Cluster) {
	ctx, key := framework.Context(t), map[string]any{"key": []byte("team/a")}
	for _, changer := range cluster.Nodes {
		password := "set on " + changer.Name
		_, err := changer.Endpoints().As("root", "secret").Client().UserChangePassword(ctx, "ann", password)
		require.NoError(t, err)
		for _, issuer := range cluster.Nodes {
			for _, wrong := range []string{"", "sesame"} {
				_, err := issuer.Client().Authenticate(ctx, "ann", wrong)
				require.ErrorIs(t, err, rpctypes.ErrAuthFailed)
			}
			token := logIn(t, issuer, "ann", password)
			for _, node := range cluster.Nodes {
				// The read comes first because etcd may not yet have applied the login otherwise.
				require.Contains(t, post(t, node, "kv/range", token, key), `"header"`)
				require.Contains(t, post(t, node, "kv/put", token, key), `"header"`)
				require.Contains(t, post(t, node, "kv/put", token, map[string]any{"key": []byte("x")}), "permission denied")
			}
		}
	}
	cluster.RequireSameHistory()
}

// Releases differ in which of these they refuse. Whatever etcd does, quorate must do with etcd's
// entries, and it must refuse them all when it is asked itself.
func checkPermissionsApplyAlike(t *testing.T, cluster *framework.Cluster) {
	ctx, quorate, etcd := framework.Context(t), cluster.Nodes[0], cluster.Nodes[1]
	root := quorate.Endpoints().As("root", "secret").Client()
	_, err := root.UserChangePassword(ctx, "ann", "sesame")
	require.NoError(t, err)
	lease, err := root.Grant(ctx, 600)
	require.NoError(t, err)
	_, err = root.Put(ctx, "private", "", clientv3.WithLease(lease.ID))
	require.NoError(t, err)

	viaQuorate, viaEtcd := quorate.Endpoints().As("ann", "sesame").Client(), etcd.Endpoints().As("ann", "sesame").Client()
	for _, op := range []clientv3.Op{
		clientv3.OpPut("private", "plain"),
		clientv3.OpPut("team/leased", "", clientv3.WithLease(lease.ID)),
		clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("private", "nested")}, nil),
	} {
		_, err := viaQuorate.Txn(ctx).Then(op).Commit()
		require.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
		if _, err := viaEtcd.Txn(ctx).Then(op).Commit(); err != nil {
			require.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
		}
		cluster.RequireSameHistory()
	}
	_, err = viaQuorate.Txn(ctx).Then(clientv3.OpPut("team/a", ""), clientv3.OpGet("private")).Commit()
	require.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
	cluster.RequireSameHistory()
}
