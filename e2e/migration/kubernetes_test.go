package migration

import (
	"slices"
	"testing"

	"quorate/e2e/framework"
	"quorate/e2e/kubernetes"
)

// kube-apiserver's endpoints are fixed, so each member is replaced at its own address: in place on
// the way to quorate, and on the way back by removing it before its successor joins.
func TestBeneathKubernetes(t *testing.T) {
	t.Parallel()
	etcd := framework.NewestEtcd(t)
	plane := kubernetes.NewControlPlane(t, etcd, etcd, etcd)
	plane.Etcd.Start()
	plane.StartAPIServer()
	workload := kubernetes.StartWorkload(t, plane.API, "migration")
	o := newOperator(t, plane.Etcd, func([]string) {})
	for _, node := range plane.Etcd.Nodes {
		o.replaceInPlace(node)
		workload.WaitForProgress()
	}
	for _, node := range slices.Clone(plane.Etcd.Nodes) {
		o.replaceAtItsAddress(node, etcd)
		workload.WaitForProgress()
	}
	workload.Finish()
}
