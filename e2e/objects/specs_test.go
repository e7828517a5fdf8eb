package objects

import (
	"fmt"
	"maps"
	"strings"
)

// podTemplate differs from every other in its shape, not only in its names.
func (c chance) podTemplate(app string, sidecars []object) object {
	labels := object{"app": app}
	if c.percent(70) {
		maps.Copy(labels, object{
			"app.kubernetes.io/name": app, "app.kubernetes.io/instance": c.name(),
			"app.kubernetes.io/version": c.version(), "app.kubernetes.io/component": c.word(),
			"app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": app + "-" + c.version(),
		})
	}
	for range c.skewed(6) {
		labels[c.qualifiedName()] = c.word()
	}
	annotations := c.settings(c.skewed(10), c.qualifiedName)
	if c.percent(50) {
		annotations["checksum/config"] = c.hex(64)
	}

	volumes := several(c.skewed(9), c.volume)
	container := func() object { return c.container(volumes) }
	containers := several(1+c.skewed(2), container)
	if c.percent(35) {
		containers = append(containers, sidecars[c.skewed(len(sidecars)-1)])
	}
	spec := object{"containers": containers, "volumes": volumes, "serviceAccountName": app}
	if c.percent(30) {
		spec["initContainers"] = several(c.between(1, 2), func() object {
			init := container()
			maps.DeleteFunc(init, func(field string, _ any) bool { return strings.HasSuffix(field, "Probe") })
			return init
		})
	}
	if c.percent(50) {
		spec["securityContext"] = object{"runAsUser": c.between(1, 65534), "fsGroup": c.between(1, 65534)}
	}
	if c.percent(30) {
		spec["affinity"] = object{"podAntiAffinity": object{"preferredDuringSchedulingIgnoredDuringExecution": []object{{
			"weight":          c.between(1, 100),
			"podAffinityTerm": object{"topologyKey": "kubernetes.io/hostname", "labelSelector": selector(app)},
		}}}}
	}
	if c.percent(25) {
		spec["topologySpreadConstraints"] = []object{{
			"maxSkew": c.between(1, 3), "topologyKey": "topology.kubernetes.io/zone",
			"whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector(app),
		}}
	}
	spec["tolerations"] = several(c.skewed(3), func() object {
		return object{"key": c.qualifiedName(), "value": c.word(), "effect": "NoSchedule"}
	})
	return object{"metadata": object{"labels": labels, "annotations": annotations}, "spec": spec}
}

func selector(app string) object { return object{"matchLabels": object{"app": app}} }

func (c chance) volume() object {
	volume := object{"name": c.name()}
	switch c.IntN(4) {
	case 0:
		volume["configMap"] = object{"name": c.name()}
	case 1:
		volume["secret"] = object{"secretName": c.name()}
	case 2:
		volume["hostPath"] = object{"path": "/var/" + c.phrase(2, "/")}
	default:
		volume["emptyDir"] = object{}
	}
	return volume
}

func (c chance) container(volumes []object) object {
	port := c.between(1024, 9999)
	var mounts []object
	for _, volume := range volumes {
		if c.percent(70) {
			mounts = append(mounts, object{"name": volume["name"], "mountPath": "/" + c.phrase(3, "/"), "readOnly": c.percent(50)})
		}
	}
	memory := 16 * c.between(1, 128)
	container := object{
		"name":         c.name(),
		"image":        c.repository() + ":" + c.oneOf(c.version(), c.hex(40)),
		"args":         several(c.skewed(14), func() string { return "--" + c.name() + "=" + c.setting() }),
		"env":          several(c.skewed(45), c.variable),
		"ports":        []object{{"name": c.oneOf("http", "grpc", "metrics", c.word()), "containerPort": port}},
		"volumeMounts": mounts,
		"resources": object{
			"requests": object{"cpu": fmt.Sprint(10*c.between(1, 200), "m"), "memory": fmt.Sprint(memory, "Mi")},
			"limits":   object{"memory": fmt.Sprint(memory*c.between(1, 3), "Mi")},
		},
	}
	for _, probe := range []string{"livenessProbe", "readinessProbe", "startupProbe"} {
		if c.percent(45) {
			container[probe] = object{
				"httpGet":       object{"path": "/" + c.oneOf("healthz", "ready", c.word()), "port": port},
				"periodSeconds": c.between(2, 30), "initialDelaySeconds": c.skewed(60),
			}
		}
	}
	if c.percent(50) {
		container["securityContext"] = object{
			"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": c.percent(60),
			"capabilities": object{"drop": []string{"ALL"}},
		}
	}
	return container
}

func (c chance) variable() object {
	variable := object{"name": strings.ToUpper(c.phrase(c.between(2, 4), "_"))}
	switch c.IntN(10) {
	case 0:
		variable["valueFrom"] = object{"fieldRef": object{"fieldPath": c.oneOf("metadata.name", "status.podIP", "spec.nodeName")}}
	case 1:
		variable["valueFrom"] = object{"secretKeyRef": object{"name": c.name(), "key": c.word()}}
	default:
		variable["value"] = c.setting()
	}
	return variable
}

// configFile is in the manner of YAML.
func (c chance) configFile() string {
	return strings.Join(several(3+c.skewed(200), func() string {
		if c.percent(15) {
			return "# " + c.phrase(c.between(3, 10), " ") + "\n" + c.word() + ":"
		}
		return "  " + c.phrase(c.between(1, 3), "_") + ": " + c.setting()
	}), "\n")
}

// tree is the spec of a custom resource.
func (c chance) tree(depth int) object {
	tree := c.settings(c.between(1, 6), c.word)
	for range c.IntN(depth + 1) {
		tree[c.word()] = c.tree(depth - 1)
	}
	return tree
}
