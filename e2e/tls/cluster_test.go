package tls

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestAutoTLSBesideEtcd(t *testing.T) {
	t.Parallel()
	cluster := framework.NewCluster(t, framework.Config{Programs: []string{framework.Quorate(t), framework.Etcd(t)}, Flags: []string{"--peer-auto-tls=true"}})
	initialCluster := strings.ReplaceAll(cluster.InitialCluster(), "http:", "https:")
	for _, node := range cluster.Nodes {
		node.PeerURL = strings.Replace(node.PeerURL, "http:", "https:", 1)
		node.SetFlag("--initial-cluster", initialCluster)
	}
	cluster.Start()
	cluster.Nodes[0].Endpoints().Etcdctl("put", "k", "v").OK()
	require.EqualValues(t, 2, cluster.RequireSameHistory())
}

func TestTheCertificateThatEtcdMadeIsKept(t *testing.T) {
	t.Parallel()
	etcd, quorate := framework.NewNode(t, framework.Etcd(t), "etcd", "--auto-tls"), framework.NewNode(t, framework.Quorate(t), "quorate", "--auto-tls")
	for _, node := range []*framework.Node{etcd, quorate} {
		node.ClientURL = strings.Replace(node.ClientURL, "http:", "https:", 1)
	}
	etcd.Start()
	made := filepath.Join(etcd.DataDir, "fixtures")
	require.NoError(t, os.CopyFS(filepath.Join(quorate.DataDir, "fixtures"), os.DirFS(made)))
	quorate.Start()
	quorate.ClientTLS = &framework.TLSFiles{CA: filepath.Join(made, "client", "cert.pem")}
	require.Equal(t, "OK", quorate.Endpoints().Etcdctl("put", "k", "v").OK())
}

// The Procfile runs as it is, but on free ports.
func TestProcfile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	certs := filepath.Join(dir, "certs")
	framework.Run(t, framework.Command(filepath.Join(framework.Root(), "scripts", "certs"), certs)).OK()
	procfile, err := os.ReadFile(filepath.Join(framework.Root(), "Procfile.tls"))
	require.NoError(t, err)
	moved := map[string]string{}
	text := regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllStringFunc(string(procfile), func(address string) string {
		if moved[address] == "" {
			moved[address] = "127.0.0.1:" + strconv.Itoa(framework.FreePort(t))
		}
		return moved[address]
	})
	var processes []*framework.Process
	for _, line := range regexp.MustCompile(`(?m)^\w+: target/release/quorate (.*)$`).FindAllStringSubmatch(text, -1) {
		cmd := framework.Command(framework.Quorate(t), strings.Fields(line[1])...)
		cmd.Dir = dir
		processes = append(processes, framework.Start(t, cmd))
	}
	require.Len(t, processes, 4)
	for _, process := range processes {
		process.WaitForLog(framework.Ready)
	}

	member := framework.Endpoints{T: t, URLs: []string{"https://" + moved["127.0.0.1:2379"]}, TLS: &framework.TLSFiles{
		CA: certs + "/ca.pem", Cert: certs + "/client.pem", Key: certs + "/client-key.pem",
	}}
	member.Etcdctl("put", "color", "teal").OK()
	proxy := framework.Endpoints{T: t, URLs: []string{"http://" + moved["127.0.0.1:23790"]}}
	require.Equal(t, "color\nteal", proxy.Etcdctl("get", "color").OK())
	member.TLS = &framework.TLSFiles{CA: member.TLS.CA}
	_, err = member.HTTP().Get(member.URLs[0] + "/version")
	require.ErrorContains(t, err, "certificate required")
}
