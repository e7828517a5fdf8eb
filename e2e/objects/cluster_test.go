package objects

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
	"quorate/e2e/kubernetes"
)

// cluster plays everyone who writes to a cluster, except for the controllers, which are real.
type cluster struct {
	chance
	t   *testing.T
	api *kubernetes.Client
	// nodeIPs is by name.
	nodeIPs                 map[string]string
	namespaces, customKinds []string
	images, sidecars        []object
	// pods is how many the workloads ask for.
	pods int
}

type workload struct{ namespace, name, collection string }

func (c *cluster) send(method, contentType, manager, path string, body object) {
	c.t.Helper()
	text, err := json.Marshal(body)
	require.NoError(c.t, err)
	_, err = c.api.Send(method, path+"?fieldManager="+manager, contentType, string(text))
	require.NoError(c.t, err, path)
}

func (c *cluster) create(manager, path string, body object) {
	c.t.Helper()
	c.send(http.MethodPost, "application/json", manager, path, body)
}

func (c *cluster) patch(manager, path string, body object) {
	c.t.Helper()
	contentType := "application/strategic-merge-patch+json"
	if strings.Contains(path, customGroup) {
		contentType = "application/merge-patch+json"
	}
	c.send(http.MethodPatch, contentType, manager, path, body)
}

func named(name string) object { return object{"name": name} }

func core(namespace, resource string) string {
	return "/api/v1/namespaces/" + namespace + "/" + resource
}

const (
	customGroup = "operators.example"
	nodeLeases  = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
)

func (c *cluster) addNamespace() {
	name := c.name()
	c.create("kubectl-create", "/api/v1/namespaces", object{"metadata": named(name)})
	c.namespaces = append(c.namespaces, name)
}

func (c *cluster) addCustomKind() {
	kind := c.phrase(2, "")
	open := object{"type": "object", "x-kubernetes-preserve-unknown-fields": true}
	c.create("helm", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", object{
		"metadata": named(kind + "s." + customGroup),
		"spec": object{
			"group": customGroup, "scope": "Namespaced", "names": object{"plural": kind + "s", "kind": kind},
			"versions": []object{{
				"name": "v1", "served": true, "storage": true,
				"schema": object{"openAPIV3Schema": open}, "subresources": object{"status": object{}},
			}},
		},
	})
	framework.Eventually(c.t, "the kind to be served", func() error {
		_, err := c.api.Get("/apis/" + customGroup + "/v1/" + kind + "s")
		return err
	})
	c.customKinds = append(c.customKinds, kind)
}

func (c *cluster) addNode() {
	ip := c.ip()
	name := "ip-" + strings.ReplaceAll(ip, ".", "-") + ".west.internal"
	c.create("kubelet", "/api/v1/nodes", c.node(name))
	c.create("kubelet", nodeLeases, object{"metadata": named(name), "spec": object{"holderIdentity": name, "leaseDurationSeconds": 40}})
	c.nodeIPs[name] = ip
}

func (c *cluster) nodes() []string { return slices.Sorted(maps.Keys(c.nodeIPs)) }

func (c *cluster) reportNodes() {
	for _, name := range c.nodes() {
		c.patch("kubelet", "/api/v1/nodes/"+name+"/status", object{"status": c.nodeStatus(name, c.nodeIPs[name], c.images)})
	}
}

func (c *cluster) renewLeases() {
	for _, name := range c.nodes() {
		now := time.Now().UTC().Format("2006-01-02T15:04:05.000000Z")
		c.patch("kubelet", nodeLeases+"/"+name, object{"spec": object{"renewTime": now}})
	}
}

// install adds an application: its pods' controller, and what usually comes with that.
func (c *cluster) install() workload {
	namespace, name := c.oneOf(c.namespaces...), c.name()
	manager := c.oneOf("helm", "argocd-controller", "kustomize-controller", "kubectl-client-side-apply")
	create := func(path string, body object) {
		body["metadata"] = object{"name": name, "labels": object{"app": name}}
		if manager == "kubectl-client-side-apply" {
			applied, err := json.Marshal(body)
			require.NoError(c.t, err)
			body["metadata"].(object)["annotations"] = object{"kubectl.kubernetes.io/last-applied-configuration": string(applied)}
		}
		c.create(manager, path, body)
	}
	create(core(namespace, "serviceaccounts"), object{})
	if c.percent(70) {
		create(core(namespace, "configmaps"), object{"data": object{c.word() + ".yaml": c.configFile()}})
	}
	if c.percent(70) {
		create(core(namespace, "secrets"), object{"data": object{c.word(): c.base64(32 + c.skewed(12_000))}})
	}
	if c.percent(50) {
		ports := []object{{"port": c.between(80, 9999)}}
		create(core(namespace, "services"), object{"spec": object{"selector": object{"app": name}, "ports": ports}})
	}
	if c.percent(60) {
		kind := c.oneOf(c.customKinds...)
		path := fmt.Sprintf("/apis/%s/v1/namespaces/%s/%ss", customGroup, namespace, kind)
		create(path, object{"apiVersion": customGroup + "/v1", "kind": kind, "spec": c.tree(4)})
		for range c.between(1, 3) {
			c.patch(kind+"-operator", path+"/"+name+"/status", object{"status": object{
				"conditions": []object{condition("Ready", c.percent(80), c.moment())},
				"revision":   c.hex(40), "message": c.phrase(c.between(3, 15), " "),
			}})
		}
	}

	replicas := 1 + c.skewed(5)
	c.pods += replicas
	spec := object{"replicas": replicas, "selector": selector(name), "template": c.podTemplate(name, c.sidecars)}
	resource := "deployments"
	if c.percent(15) {
		resource, spec["podManagementPolicy"] = "statefulsets", "Parallel"
	}
	collection := "/apis/apps/v1/namespaces/" + namespace + "/" + resource
	create(collection, object{"spec": spec})
	return workload{namespace, name, collection}
}

func (c *cluster) scaleUp(w workload) {
	var scale struct{ Spec struct{ Replicas int } }
	path := w.collection + "/" + w.name + "/scale"
	c.get(path, &scale)
	c.patch("autoscaler", path, object{"spec": object{"replicas": scale.Spec.Replicas + 1}})
	c.pods++
}

func (c *cluster) get(path string, into any) {
	text, err := c.api.Text(path)
	require.NoError(c.t, err)
	require.NoError(c.t, json.Unmarshal([]byte(text), into))
}

// runPods starts the pods that the controllers make, until the cluster has run this many in all.
func (c *cluster) runPods(running int) {
	framework.Eventually(c.t, "the controllers to make pods", func() error {
		var unbound struct{ Items []pod }
		c.get("/api/v1/pods?fieldSelector=spec.nodeName%3D", &unbound)
		for _, pod := range unbound.Items {
			c.runPod(pod)
		}
		if running += len(unbound.Items); running < c.pods {
			framework.Pause()
			return fmt.Errorf("%d of %d are there", running, c.pods)
		}
		return nil
	})
}

// runPod does what a scheduler, a network plugin and a kubelet would.
func (c *cluster) runPod(p pod) {
	name, namespace := p.Metadata.Name, p.Metadata.Namespace
	path, node := core(namespace, "pods/"+name), c.oneOf(c.nodes()...)
	ip, started := c.ip(), c.moment()
	report := func(runs bool) {
		c.patch("kubelet", path+"/status", object{"status": c.podStatus(p, c.nodeIPs[node], ip, started, runs)})
	}
	event := func(component, reason, message string) {
		at := started.Format(time.RFC3339)
		c.create(component, core(namespace, "events"), object{
			"metadata":       named(name + "." + c.hex(16)),
			"involvedObject": object{"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": p.Metadata.UID},
			"type":           "Normal", "reason": reason, "message": message, "count": 1,
			"source": object{"component": component, "host": node}, "firstTimestamp": at, "lastTimestamp": at,
		})
	}
	c.create("kube-scheduler", path+"/binding", object{"metadata": named(name), "target": named(node)})
	event("default-scheduler", "Scheduled", fmt.Sprintf("Successfully assigned %s/%s to %s", namespace, name, node))
	report(false)
	c.patch("calico", path, object{"metadata": object{"annotations": object{
		"cni.projectcalico.org/containerID": c.hex(64), "cni.projectcalico.org/podIP": ip + "/32",
	}}})
	event("kubelet", "Pulled", fmt.Sprintf("Successfully pulled image %q in %dms", p.Spec.Containers[0].Image, c.skewed(30_000)))
	report(true)
}
