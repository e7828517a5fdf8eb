// Package kubernetes runs a real Kubernetes control plane on loopback, as kubeadm would set it up.
//
// A group that imports it sources e2e/kubernetes/setup.sh from its own setup.sh.
package kubernetes

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"quorate/e2e/framework"
)

const metricsFlag = "--listen-metrics-urls"

// ControlPlane is an etcd cluster and the kube-apiserver that keeps its objects there.
type ControlPlane struct {
	// Etcd's members, those added later too, have kubeadm's flags and certificates.
	Etcd *framework.Cluster
	// APIServer is the latest run.
	APIServer *framework.Process
	// API acts as the cluster's administrator.
	API     *Client
	kubeadm *kubeadm
	t       testing.TB
}

// NewControlPlane has one member for each program, or three of quorate. Nothing is running yet.
func NewControlPlane(t testing.TB, programs ...string) *ControlPlane {
	t.Helper()
	kubeadm := newKubeadm(t, framework.FreePort(t))
	return &ControlPlane{
		Etcd:    framework.NewCluster(t, framework.Config{Calm: true, Programs: programs, Prepare: kubeadm.prepareMember}),
		API:     newClient(t, kubeadm.read("super-admin.conf")),
		kubeadm: kubeadm,
		t:       t,
	}
}

// StartAPIServer points kube-apiserver at every member, and waits until it is ready.
// A flag given here overrides kubeadm's.
func (c *ControlPlane) StartAPIServer(flags ...string) {
	c.t.Helper()
	args := slices.Concat(without(c.kubeadm.flags("kube-apiserver"), "--etcd-servers"), []string{
		"--bind-address=127.0.0.1",
		"--etcd-servers=" + strings.Join(c.Etcd.Endpoints().URLs, ","),
	}, flags)
	c.APIServer = framework.Start(c.t, framework.Command(tool(c.t, "kube-apiserver"), args...))
	c.WaitUntilReady()
}

// WaitUntilReady waits for kube-apiserver's own checks, of which one reads etcd.
func (c *ControlPlane) WaitUntilReady() {
	c.t.Helper()
	framework.Eventually(c.t, "kube-apiserver to be ready", func() error {
		if !c.APIServer.Running() {
			c.t.Fatal("kube-apiserver has exited")
		}
		_, err := c.API.Text("/readyz")
		return err
	})
}

// StartControllerManager starts one more candidate for the controllers' leadership.
func (c *ControlPlane) StartControllerManager(flags ...string) *framework.Process {
	c.t.Helper()
	args := slices.Concat(c.kubeadm.flags("kube-controller-manager"), []string{
		fmt.Sprint("--secure-port=", framework.FreePort(c.t)),
		"--flex-volume-plugin-dir=" + c.t.TempDir(),
		// The default of 10 s can pass in one stall of a busy machine.
		"--leader-elect-lease-duration=22s", "--leader-elect-renew-deadline=20s",
	}, flags)
	return framework.Start(c.t, framework.Command(tool(c.t, "kube-controller-manager"), args...))
}

// ProbeURL is where the kubelet would probe a member.
func ProbeURL(node *framework.Node) string {
	index := slices.IndexFunc(node.Flags, func(flag string) bool { return strings.HasPrefix(flag, metricsFlag) })
	return strings.TrimPrefix(node.Flags[index], metricsFlag+"=")
}
